"""Running trials, one or a cohort: their epochs, their weights and what they cost."""

from tune_constraints._records import Report
from tune_constraints._running._allocation import (
    Allocation,
    CohortSizes,
    Workers,
    allocate,
    gpu_options,
)
from tune_constraints._running._checkup import Finding, check_up
from tune_constraints._running._cost import Cost, trial_cost
from tune_constraints._running._epoch import MAX_TRACEBACK, AfterStep, Epochs, as_report
from tune_constraints._running._final import alone, figures_on_test
from tune_constraints._running._kept import read_weights, with_final_weights
from tune_constraints._running._packing import Packed, unpack
from tune_constraints._running._rescoring import MeasureAgain
from tune_constraints._running._run import TrialRun
from tune_constraints._running._small_trials import small_trial_bytes
from tune_constraints._running._timing import Sample, Timing, time_cohorts

__all__ = [
    "MAX_TRACEBACK",
    "AfterStep",
    "Allocation",
    "CohortSizes",
    "Cost",
    "Epochs",
    "Finding",
    "MeasureAgain",
    "Packed",
    "Report",
    "Sample",
    "Timing",
    "TrialRun",
    "Workers",
    "allocate",
    "alone",
    "as_report",
    "check_up",
    "figures_on_test",
    "gpu_options",
    "read_weights",
    "small_trial_bytes",
    "time_cohorts",
    "trial_cost",
    "unpack",
    "with_final_weights",
]

"""One trial's run and its weights."""

from tune_constraints._records import Report
from tune_constraints._running._cost import Cost, trial_cost
from tune_constraints._running._run import MAX_TRACEBACK, TrialRun
from tune_constraints._running._weights import unpack

__all__ = ["MAX_TRACEBACK", "Cost", "Report", "TrialRun", "trial_cost", "unpack"]

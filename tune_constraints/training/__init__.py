"""The task interface, the constrained trainer and evaluation."""

from tune_constraints.training._batches import iterate_batches
from tune_constraints.training._checks import check_task
from tune_constraints.training._cohort import Cohort, why_alone
from tune_constraints.training._data import Data
from tune_constraints.training._evaluation import Diverged, evaluate, predict
from tune_constraints.training._items import failed_rules
from tune_constraints.training._output_names import HeadNames, OutputNames
from tune_constraints.training._predictions import Info, Predictions
from tune_constraints.training._summary import DataSummary, summarise_data
from tune_constraints.training._task import Task, count_labelled
from tune_constraints.training._trainer import Trainer
from tune_constraints.training.splits._split import Split

__all__ = [
    "Cohort",
    "Data",
    "DataSummary",
    "Diverged",
    "HeadNames",
    "Info",
    "OutputNames",
    "Predictions",
    "Split",
    "Task",
    "Trainer",
    "check_task",
    "count_labelled",
    "evaluate",
    "failed_rules",
    "iterate_batches",
    "predict",
    "summarise_data",
    "why_alone",
]

"""The task interface, the constrained trainer and evaluation."""

from tune_constraints.training._data import Data, Split
from tune_constraints.training._evaluation import Diverged
from tune_constraints.training._task import Info, Predictions, Task, count_labelled
from tune_constraints.training._trainer import Trainer

__all__ = ["Data", "Diverged", "Info", "Predictions", "Split", "Task", "Trainer", "count_labelled"]

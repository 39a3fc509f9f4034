"""Errors, settings, H-beta and the objective."""

from tune_constraints.core._errors import InputError, SweepError
from tune_constraints.core._loading import LoadContext
from tune_constraints.core._objective import Objective, h_beta
from tune_constraints.core._settings import InputPath, ModelName, Settings, UserFunction
from tune_constraints.core._train_options import TrainOptions

__all__ = [
    "InputError",
    "InputPath",
    "LoadContext",
    "ModelName",
    "Objective",
    "Settings",
    "SweepError",
    "TrainOptions",
    "UserFunction",
    "h_beta",
]

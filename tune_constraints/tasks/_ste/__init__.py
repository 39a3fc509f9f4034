"""The task `ste`: a generated string transduction with a counting constraint."""

from tune_constraints.tasks._ste._task import STE

__all__ = ["STE"]

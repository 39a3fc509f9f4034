"""One trial's run and its weights."""

from tune_constraints._running._run import Report, TrialRun
from tune_constraints._running._weights import unpack

__all__ = ["Report", "TrialRun", "unpack"]

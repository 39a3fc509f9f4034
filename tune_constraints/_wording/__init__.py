"""The wording that error messages share."""

from tune_constraints._wording._unknown import unknown
from tune_constraints._wording._validation import explain

__all__ = ["explain", "unknown"]

"""H-beta: one figure for performance and constraint satisfaction."""

import math
from numbers import Real
from typing import Any

from tune_constraints.core._errors import InputError


def h_beta(performance: Any, satisfaction: Any, beta: float = 1.0) -> Any:
    """The weighted harmonic mean (1 + beta^2) / (1/performance + beta^2/satisfaction).

    It is 0 where either is 0, and a larger `beta` favours satisfaction (1 - violation).
    Scalars give a scalar; arrays, series and lists broadcast. From Song and Lee 2024.

    >>> round(h_beta(0.5, 1.0), 4)
    0.6667
    """
    check_beta(beta)
    performance, satisfaction = _arithmetic(performance), _arithmetic(satisfaction)
    denominator = satisfaction + beta**2 * performance
    denominator = denominator + (denominator == 0)  # Makes 0 / 0 into 0 / 1, also in arrays.
    return (1 + beta**2) * performance * satisfaction / denominator


def check_beta(beta: float) -> None:
    if not (isinstance(beta, Real) and 0 < beta < math.inf):
        raise InputError(f"beta must be a finite number greater than 0, found {beta!r}")


def _arithmetic(values: Any) -> Any:
    if isinstance(values, list | tuple):
        import numpy as np

        return np.asarray(values, dtype=float)
    return values

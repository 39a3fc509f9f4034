"""A model of the score over a sweep's whole space, for the search and for the estimates."""

from tune_constraints._surrogate._coordinates import Coordinates, shared_names
from tune_constraints._surrogate._forecast import forecasts
from tune_constraints._surrogate._surface import (
    MIN_OBSERVATIONS,
    PERFORMANCE,
    SATISFACTION,
    SCORE,
    Observation,
    Shape,
    Surface,
)
from tune_constraints._surrogate._tuned_cells import TunedCells, axis_groups

__all__ = [
    "MIN_OBSERVATIONS",
    "PERFORMANCE",
    "SATISFACTION",
    "SCORE",
    "Coordinates",
    "Observation",
    "Shape",
    "Surface",
    "TunedCells",
    "axis_groups",
    "forecasts",
    "shared_names",
]

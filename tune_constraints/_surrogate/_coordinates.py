"""Configurations as points, placed so that near ones train alike."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tune_constraints._records import Params

# How far along each kind of coordinate scores are expected to stay alike, before any trial. A
# range is 1 long, and two choices differ by 1 in each of two coordinates.
_CHOICE_LENGTH = 2.5
_SAMPLES_LENGTH = 3.0
_RANGE_LENGTH = 0.7

_CROWDED = 0.15  # The lowest quarter of evenly spread values would fill 0.25 of their range.


class _Scale(NamedTuple):
    """A numeric option, mapped from `low` and `high` to 0 and 1 in the coordinate `column`."""

    column: int
    low: float
    high: float
    is_log: bool

    @classmethod
    def of(cls, column: int, values: Sequence[float]) -> "_Scale":
        """Logarithmic if the values are positive and crowd toward their low end."""
        ordered = sorted(values)
        low, quartile, high = ordered[0], ordered[len(ordered) // 4], ordered[-1]
        return cls(column, low, high, low > 0 and quartile - low < _CROWDED * (high - low))

    def place(self, value: float) -> float:
        if self.is_log and value > 0:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


class Coordinates:
    """A coordinate for each numeric option and for each choice that varies among `examples`.

    A numeric option that does not apply to a configuration lies at the middle of its range.

    Attributes:
        lengths: The expected length scale of each coordinate.
    """

    def __init__(self, examples: Sequence[Params]) -> None:
        found: dict[str, dict[Any, None]] = defaultdict(dict)
        for params in examples:
            for key, value in params.items():
                found[key][value] = None
        varying = {key: list(values) for key, values in found.items() if len(values) > 1}
        numbers = {key: list(filter(_is_number, values)) for key, values in varying.items()}
        numeric = [key for key, values in numbers.items() if len(values) > 1]
        options = {tuple(k for k in numeric if k in p and k != "samples") for p in examples}
        names = shared_names(sorted(options)) | {"samples": "samples"}
        columns = list(dict.fromkeys(names[key] for key in numeric))
        self._scales = {key: _Scale.of(columns.index(names[key]), numbers[key]) for key in numeric}
        choices = [
            (key, value)
            for key, values in varying.items()
            for value in values
            if key not in numeric or not _is_number(value)
        ]
        self._choices = {choice: column for column, choice in enumerate(choices, len(columns))}
        self._origin = np.array([0.5] * len(columns) + [0.0] * len(choices))
        lengths = [_SAMPLES_LENGTH if name == "samples" else _RANGE_LENGTH for name in columns]
        self.lengths = np.array(lengths + [_CHOICE_LENGTH] * len(choices))

    def of(self, configurations: Sequence[Params]) -> np.ndarray:
        """Their points: [configurations, coordinates]."""
        points = np.tile(self._origin, (len(configurations), 1))
        for point, params in zip(points, configurations, strict=True):
            for key, value in params.items():
                if key in self._scales and isinstance(value, int | float) and _is_number(value):
                    point[self._scales[key].column] = self._scales[key].place(value)
                elif (key, value) in self._choices:
                    point[self._choices[key, value]] = 1.0
        return points


def shared_names(cells: Iterable[Collection[str]]) -> dict[str, str]:
    """A name for each option, given the options of each cell.

    Options that never occur in one cell share the name of the commonest of them. Such options
    tend to have one role, as each integration has one for the strength of the constraints.
    """
    cells = list(cells)
    names: dict[str, str] = {}
    for key, _ in Counter(key for cell in cells for key in cell).most_common():
        taken = {names.get(other) for cell in cells if key in cell for other in cell}
        names[key] = next((name for name in names.values() if name not in taken), key)
    return names


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

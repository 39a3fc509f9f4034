"""The values that one key of the space may take."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tune_constraints._wording import unknown
from tune_constraints.core import InputError

RANGES = ("log", "uniform", "int")


@dataclass(frozen=True)
class Domain:
    """A list of choices, or a range with its two ends as `values`."""

    kind: Literal["choice", "log", "uniform", "int"]
    values: tuple[Any, ...]

    @classmethod
    def parse(cls, raw: Any, key: str) -> "Domain":
        if not isinstance(raw, dict):
            choices = raw if isinstance(raw, list) else [raw]
            if not choices:
                raise InputError(f"{key}: the list of choices is empty")
            if any(isinstance(choice, list | dict) for choice in choices):
                raise InputError(
                    f"{key}: each choice must be one number or word, found {raw!r:.100}"
                )
            return cls("choice", tuple(choices))
        if len(raw) != 1:
            raise InputError(
                f"{key}: a range is {{log|uniform|int: [low, high]}}, found {raw!r:.100}"
            )
        ((kind, ends),) = raw.items()
        if kind not in RANGES:
            raise InputError(f"{key}: {unknown('kind of range', kind, RANGES)}")
        types = (int,) if kind == "int" else (int, float)
        if not (isinstance(ends, list) and len(ends) == 2 and all(type(e) in types for e in ends)):
            what = "whole numbers" if kind == "int" else "numbers"
            raise InputError(f"{key}.{kind}: expected two {what} [low, high], found {ends!r:.100}")
        if not all(abs(end) <= 1e15 for end in ends):
            raise InputError(f"{key}.{kind}: expected ends within 1e15 of 0, found {ends!r:.100}")
        if ends[0] > ends[1] or (kind == "log" and ends[0] <= 0):
            needs = "0 < low <= high" if kind == "log" else "low <= high"
            raise InputError(f"{key}.{kind}: expected {needs}, found {ends}")
        return cls("choice", (ends[0],)) if ends[0] == ends[1] else cls(kind, tuple(ends))

    def checked(self, check: Callable[[Any], Any], key: str) -> "Domain":
        """This domain with each value as `check` returns it, having refused wrong ones."""
        values = tuple(dict.fromkeys(map(check, self.values)))
        if self.kind in ("log", "uniform") and not all(type(v) is float for v in values):
            raise InputError(f"{key} takes whole numbers: use {{int: [low, high]}} or a list")
        return Domain(self.kind, self.values if self.kind == "int" else values)

    @property
    def is_fixed(self) -> bool:
        return len(self.values) == 1

    @property
    def typical(self) -> Any:
        """The first of a list, or the middle of a range."""
        return self.at(0 if self.kind == "choice" else 0.5)

    def members(self) -> Sequence[Any] | None:
        """All its values, or None if there are infinitely many."""
        if self.kind == "int":
            return range(self.values[0], self.values[1] + 1)
        return self.values if self.kind == "choice" else None

    def at(self, quantile: float) -> Any:
        """The value at a quantile in [0, 1)."""
        members = self.members()
        if members is not None:
            return members[int(quantile * len(members))]
        low, high = self.values
        if self.kind == "log":
            return self._tidy(low * (high / low) ** quantile)
        return self._tidy(low + (high - low) * quantile)

    def quantile(self, value: float) -> float:
        """The inverse of `at`, for a continuous range."""
        low, high = self.values
        if self.kind == "log":
            return (math.log(value) - math.log(low)) / (math.log(high) - math.log(low))
        return (value - low) / (high - low)

    def _tidy(self, value: float) -> float:
        """A drawn number cut to six digits, so that tables and sweep files show it exactly."""
        return min(max(float(f"{value:.6g}"), self.values[0]), self.values[1])

    def __contains__(self, value: Any) -> bool:
        members = self.members()
        if members is not None:
            return value in members
        return isinstance(value, int | float) and self.values[0] <= value <= self.values[1]

    def __str__(self) -> str:
        if self.kind == "choice":
            return ", ".join(map(str, self.values))
        return f"{self.values[0]:g} to {self.values[1]:g} ({self.kind})"

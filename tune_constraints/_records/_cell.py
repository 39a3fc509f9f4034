"""A cell: one point on the three axes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tune_constraints._records._values import Params

AXES = ("loss", "exploration", "integration")
BASELINE = "none"


class Cell(NamedTuple):
    """One algorithm. The baseline has the loss `none`, and nothing on the other axes."""

    loss: str
    exploration: str | None = None
    samples: int | None = None
    integration: str | None = None

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """The cell of a configuration."""
        return cls(params["loss"], *(params.get(field) for field in cls._fields[1:]))

    @property
    def is_baseline(self) -> bool:
        return self.loss == BASELINE

    def params(self) -> Params:
        """The part of a configuration that this cell fixes."""
        return {key: value for key, value in self._asdict().items() if value is not None}

    def values(self) -> dict[str, str]:
        """The value on each axis that applies, with `sampling-10` apart from `sampling-5`."""
        exploration = f"{self.exploration}-{self.samples}" if self.samples else self.exploration
        values = zip(AXES, (self.loss, exploration, self.integration), strict=True)
        return {axis: value for axis, value in values if value is not None}

    def __str__(self) -> str:
        return "/".join(self.values().values())

"""The built-in values of each axis. A class joins by being imported in this package's __init__."""

from collections.abc import Iterator

from tune_constraints.algorithms._base import AxisValue
from tune_constraints.algorithms.explorations._base import Exploration
from tune_constraints.algorithms.integrations._base import Integration
from tune_constraints.algorithms.losses._base import Loss
from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown
from tune_constraints.core._records import PAPER_VALUES

BASES: dict[str, type[AxisValue]] = {
    "loss": Loss,
    "exploration": Exploration,
    "integration": Integration,
}


def built_in_values(axis: str) -> dict[str, type[AxisValue]]:
    """The built-in classes of "loss", "exploration" or "integration", by their names.

    Those of Song and Lee 2024 come first.
    """
    if axis not in BASES:
        raise InputError(unknown("axis", axis, list(BASES)))
    classes = {
        cls.name: cls
        for cls in _descendants(BASES[axis])
        if cls.__module__.startswith(f"{__package__}.") and "name" in vars(cls)
    }
    return {name: classes[name] for name in PAPER_VALUES[axis]} | classes


def _descendants(cls: type[AxisValue]) -> Iterator[type[AxisValue]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)

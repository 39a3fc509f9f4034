"""The manifest of a folder whose sweep has `ablate`: a list of ordinary sweeps in sub-folders."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from tune_constraints._spec import condition_label, overlaps, value_text
from tune_constraints.core import InputError

FORMAT_VERSION = 4
"""The version of every manifest that is written now, of a plain sweep or of conditions.

Version 4 has set-ups, and a cohort's files lie in bundles. Earlier releases wrote 1; 2 for a sweep
with accepted changes, a selected epoch or reopened trials; and 3 for conditions.
"""


class Condition(BaseModel):
    """One combination of the ablated values.

    Attributes:
        name: Its sub-folder, such as `c0`.
        values: Its value of each key that the sweep has ever ablated.
        dropped: Whether the last run's sweep file left it out. It keeps its results.
        setups: For each set-up of the whole ablation that it has a part in, its own.
    """

    name: str = Field(pattern=r"^c[0-9]+$")
    values: dict[str, Any]
    dropped: bool = False
    setups: dict[int, int] = {}

    def is_in(self, setup: int) -> bool:
        """Whether it has a part in that set-up of the ablation. Earlier releases knew only one."""
        return setup in (self.setups or [1])

    def __str__(self) -> str:
        return f"{self.name} ({condition_label(self.values)})"


class Ablation(BaseModel):
    """The contents of `manifest.json` in a folder of conditions.

    Attributes:
        spec: The last run's sweep file as it was written, with `--set` applied.
        base: The folder that its paths are relative to.
        code: The text of the user's Python files, by relative path.
        accepted: The differences between old and new conditions that the user overruled.
        setup: The set-up of the last run.
        shown: The set-up that is read by default. Only conditions that have a part in it compare.
    """

    format_version: int = FORMAT_VERSION
    name: str
    spec: dict[str, Any]
    base: str
    code: dict[str, str] = {}
    conditions: list[Condition] = Field(min_length=1)
    accepted: list[str] = []
    setup: int = 1
    shown: int = 1

    @property
    def keys(self) -> list[str]:
        """Every key that the sweep has ever ablated."""
        return list(self.conditions[0].values)

    def varies(self, block: str) -> bool:
        """Whether the conditions may differ in this block of the sweep file."""
        return any(overlaps(key, block) for key in self.keys)

    def choose(self, wanted: str | Mapping[str, Any] | None) -> Condition:
        """The one condition that has this name, or these values."""
        found = [condition for condition in self.conditions if _fits(condition, wanted or {})]
        if len(found) == 1:
            return found[0]
        problem = f"the sweep has {len(found)} conditions, each with its own best model"
        if wanted:
            asked = wanted if isinstance(wanted, str) else condition_label(wanted)
            problem = f"{len(found) or 'none'} of the sweep's conditions fit {asked}"
        raise InputError(
            f"{problem}. Choose one with --condition NAME, or --condition KEY=VALUE for each key "
            f"(in Python, `condition`):\n{_listed(found or self.conditions)}"
        )


def _fits(condition: Condition, wanted: str | Mapping[str, Any]) -> bool:
    if isinstance(wanted, str):
        return condition.name == wanted
    own = condition.values
    return all(
        key in own and (own[key] == value or value_text(own[key]) == value_text(value))
        for key, value in wanted.items()
    )


def _listed(conditions: Sequence[Condition]) -> str:
    return "\n".join(f"  {condition}" for condition in conditions)

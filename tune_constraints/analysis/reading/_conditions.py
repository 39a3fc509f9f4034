"""Which rows are ranked together, and what each such group is called."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from tune_constraints._presentation import setting_text
from tune_constraints._records import CONDITION_COLUMNS
from tune_constraints.analysis.reading._columns import conditions


@dataclass(frozen=True)
class Context:
    """What the rows of one ranking share. `str` gives its label, such as `nli (task.rules=li)`.

    Attributes:
        origin: The sweep, if the task's rankings come from several.
        condition: The value of each ablated key.
        differing: Those keys in which the task's rankings differ.
    """

    task: str
    origin: str = ""
    condition: Mapping[str, Any] = field(default_factory=dict)
    differing: tuple[str, ...] = ()

    def without(self, key: str) -> Self:
        """What rankings that differ only in `key` share."""
        return replace(
            self,
            condition={name: value for name, value in self.condition.items() if name != key},
            differing=tuple(name for name in self.differing if name != key),
        )

    @property
    def details(self) -> str:
        """The part of the label that tells it from the task's other rankings."""
        parts = [f"{key}={setting_text(self.condition[key])}" for key in self.differing]
        return ", ".join([self.origin, *parts] if self.origin else parts)

    def __str__(self) -> str:
        return f"{self.task} ({self.details})" if self.details else self.task


def split(results: pd.DataFrame) -> Iterator[tuple[Context, pd.DataFrame]]:
    """The rows of each task, set-up and condition."""
    for task, rows in results.groupby("task", sort=False):
        parts = [part for _, own in rows.groupby("setup", sort=False) for part in _apart(own)]
        yield from zip(_contexts(str(task), parts), parts, strict=True)


def _ablated(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a condition. Those of a plain sweep may share their set-up."""
    if CONDITION_COLUMNS not in rows:
        return rows
    return rows[rows[CONDITION_COLUMNS].notna() & ~rows[CONDITION_COLUMNS].isin(["", "[]"])]


def _apart(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """One set-up's rows by condition, since a table that was made by hand may have no `setup`."""
    ablated = _ablated(rows)
    varying = [key for key in conditions(rows) if ablated[key].nunique(dropna=False) > 1]
    if not varying:
        return [rows]
    return [part for _, part in rows.groupby(varying, dropna=False, sort=False)]


def _contexts(task: str, parts: list[pd.DataFrame]) -> list[Context]:
    found = [_condition(part) for part in parts]
    origins = [_origin(part, bool(condition)) for part, condition in zip(parts, found, strict=True)]
    if len(set(origins)) == 1:
        origins = [""] * len(parts)
    contexts = []
    for origin, condition in zip(origins, found, strict=True):
        differing = [
            key for key in condition if len({setting_text(other.get(key)) for other in found}) > 1
        ]
        contexts.append(Context(task, origin, condition, tuple(differing)))
    labels = list(map(str, contexts))
    return [
        context if labels.count(label) == 1 else replace(context, origin=part["setup"].iloc[0])
        for context, label, part in zip(contexts, labels, parts, strict=True)
    ]


def _origin(rows: pd.DataFrame, is_condition: bool) -> str:
    """The rows' sweeps. A condition's `sweep` is its own folder, inside that of the whole sweep."""
    if not is_condition:
        return ", ".join(rows["sweep"].unique())
    sweep = str(_ablated(rows)["sweep"].iloc[0])
    return sweep.rpartition("/")[0] or sweep


def _condition(rows: pd.DataFrame) -> dict[str, Any]:
    keys, ablated = conditions(rows), _ablated(rows)
    return ablated[keys].head(1).to_dict("records")[0] if keys and len(ablated) else {}

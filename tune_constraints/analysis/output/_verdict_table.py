"""The tables of a verdict.

This package lies below `analysis`, so protocols name what it reads of that package's classes.
"""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import pandas as pd

from tune_constraints.analysis.output._tables import interval
from tune_constraints.core import Objective
from tune_constraints.core._columns import CELL
from tune_constraints.core._records import BASELINE, Params
from tune_constraints.core._table_text import shown

_ROLES = {
    "neither": "baseline",
    "enforce": "baseline, enforced",
    "train": "constrained",
    "both": "constrained, enforced",
}


class Estimate(Protocol):
    @property
    def mean(self) -> float: ...
    @property
    def std(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


class Choice(Protocol):
    @property
    def cell(self) -> str: ...
    @property
    def config(self) -> str: ...
    @property
    def trial(self) -> str: ...
    @property
    def params(self) -> Params: ...
    @property
    def lost(self) -> int: ...
    @property
    def metrics(self) -> Mapping[str, Estimate]: ...


class Verdict(Protocol):
    @property
    def objective(self) -> Objective: ...
    @property
    def best(self) -> Choice | None: ...
    @property
    def baseline(self) -> Choice | None: ...
    @property
    def difference(self) -> Mapping[str, Estimate]: ...
    @property
    def approaches(self) -> Mapping[Any, Choice | None]: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def commands(self) -> list[str]: ...


def describe(params: Params) -> str:
    """The settings of a configuration, other than its cell."""
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in params.items()
        if key not in CELL
    )


def _by_role(answer: Verdict) -> dict[str, Choice]:
    """Each approach's configuration, under its name in tables. A collapsed baseline is shown."""
    choices = {role: answer.approaches.get(approach) for approach, role in _ROLES.items()}
    choices["baseline"] = choices["baseline"] or answer.baseline
    return {role: choice for role, choice in choices.items() if choice}


def choice_lines(answer: Verdict) -> list[str]:
    """The configuration and the trial behind each row of `verdict_view`."""
    lines = []
    first_role: dict[str, str] = {}
    for role, choice in _by_role(answer).items():
        if choice.config in first_role:
            parts = [f"as {first_role[choice.config]}"]
        else:
            first_role[choice.config] = role
            parts = [choice.cell, describe(choice.params)]
        mark = " (best unenforced)" if _is_best(answer, role) else ""
        lines.append(f"{role}{mark}: {', '.join(filter(None, parts))}, trial {choice.trial}")
    return lines


def _is_best(answer: Verdict, role: str) -> bool:
    assert answer.best is not None
    return role == ("baseline" if answer.best.cell == BASELINE else "constrained")


def plain_notes(answer: Verdict) -> list[str]:
    """The notes that have no command. The others are among the `next_steps`."""
    return [note for note in answer.notes if "\n" not in note]


def next_steps(answer: Verdict) -> tuple[list[str], list[str]]:
    """The notes that end with a command, and the verdict's other commands."""
    notes = [note for note in answer.notes if "\n" in note]
    return notes, answer.commands[len(notes) :]


def verdict_view(answer: Verdict) -> pd.DataFrame:
    """Each approach that was measured, and where known the untrained model."""
    entries = [(role, choice, "") for role, choice in _by_role(answer).items()]
    if answer.best:
        entries.append(("untrained", answer.best, "untrained_"))
    labels = {answer.objective.shown_as: answer.objective.metric or "perf."}
    labels |= {"violation": "viol.", "h_beta": "H-beta"}
    rows = [
        {"": role}
        | {
            f"{split.replace('_', ' ')}{label}": _mean(choice, split + prefix + metric)
            for split in ("", "test_")
            for metric, label in labels.items()
        }
        for role, choice, prefix in entries
        if f"{prefix}performance" in choice.metrics
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _mean(choice: Choice, metric: str) -> float:
    return choice.metrics[metric].mean if metric in choice.metrics else math.nan


def confirm_view(answer: Verdict) -> pd.DataFrame:
    """The spread over seeds, on test data if there is any."""
    assert answer.best is not None
    split = "test_" if "test_score" in answer.best.metrics else ""
    by_role = {
        "best": answer.best.metrics,
        "baseline": answer.baseline.metrics if answer.baseline else {},
        "paired difference": answer.difference,
    }
    figure = "h_beta" if answer.objective.max_violation is None else "score"
    names = [answer.objective.shown_as, "violation", figure]
    if figure != "score" and any(
        choice.lost for choice in (answer.best, answer.baseline) if choice
    ):
        names.append("score")
    rows = [
        {"": split + name}
        | {role: _spread(own.get(split + name)) for role, own in by_role.items() if own}
        for name in names
    ]
    return pd.DataFrame(rows)


def _spread(figure: Estimate | None) -> str:
    if figure is None:
        return ""
    if math.isnan(figure.low):
        return shown(figure.mean)
    ends = interval(figure.low, figure.high).replace(" ", "\u00a0")
    return f"{figure.mean:.4f}\u00a0±\u00a0{figure.std:.4f} {ends}"

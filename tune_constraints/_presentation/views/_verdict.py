"""The tables of a verdict.

This package lies below `analysis`, so protocols name what it reads of that package's classes.
"""

import math
from collections.abc import Mapping
from typing import Protocol

import pandas as pd

from tune_constraints._presentation._text import shown
from tune_constraints._presentation.views._intervals import interval
from tune_constraints._records import CELL, Params
from tune_constraints.core import Objective

_FIGURES = {"performance": "perf.", "violation": "viol.", "h_beta": "H-beta"}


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


def describe(params: Params) -> str:
    """The settings of a configuration, other than its cell."""
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in params.items()
        if key not in CELL
    )


def verdict_view(answer: Verdict) -> pd.DataFrame:
    """The best, the baseline, and where known the baseline enforced and the untrained model."""
    entries = (
        ("best", answer.best, ""),
        ("baseline", answer.baseline, ""),
        ("baseline, enforced", answer.baseline, "enforced_"),
        ("untrained", answer.best, "untrained_"),
    )
    rows = [
        {"": role}
        | {
            f"{split.replace('_', ' ')}{label}": _mean(choice, split + prefix + metric)
            for split in ("", "test_")
            for metric, label in _FIGURES.items()
        }
        for role, choice, prefix in entries
        if choice and f"{prefix}performance" in choice.metrics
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
    names = ["performance", "violation", figure]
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

"""Figures of how training went, epoch by epoch."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tune_constraints.analysis.output._plots import GREY, colour, label, legend, panels, place_of
from tune_constraints.analysis.reading._columns import (
    axis_values,
    conditions,
    in_paper_order,
    settings,
)
from tune_constraints.analysis.statistics._ranking import Ranking
from tune_constraints.core._columns import STANDARD
from tune_constraints.core._records import AXES, BASELINE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CURVES = 150
_MAX_ALIKE = 5  # A log for each group of rules could fill pages.
_LOG_SCALE_RATIO = 100  # Over a wider range, a linear scale flattens the lower lines.
_TRAINER_LOGS = ("train_loss", "train_constraint_loss")
_METRIC_PREFIXES = ("test_", "rho_", "tau_")
_TRIAL = ["sweep", "trial"]


def learning_curves(history: pd.DataFrame, ranking: Ranking) -> "Figure | None":
    """The search trials, with a cross where ASHA stopped one, under the best and the baseline."""
    if history.empty:
        return None
    search = _some_trials(history[history["stage"] == "search"])
    pruned = search["status"] == "pruned"
    stops = search[pruned & (search["epoch"] == search["epochs"])]
    figure, axes = panels(3)
    leaders = (("baseline", ranking.baseline), ("best", next(iter(ranking.ranked.index), None)))
    for panel, metric in zip(axes, ("score", "performance", "violation"), strict=True):
        _draw(panel, search[~pruned], metric, GREY, "not pruned")
        _draw(panel, search[pruned], metric, colour(4), None)
        if len(stops):
            panel.plot(stops["epoch"], stops[metric], "x", color=colour(4), label="stopped by ASHA")
        for (name, config), shade in zip(leaders, ("black", colour(0)), strict=True):
            if config is not None:
                curve = history.merge(ranking.rows(config)[_TRIAL]).groupby("epoch")[metric].mean()
                panel.plot(curve, ".-", color=shade, linewidth=2.2, label=name, zorder=3)
        _finish(panel, f"validation {metric}", history)
    legend(axes[1], 4)
    return figure


def log_curves(history: pd.DataFrame) -> "Figure | None":
    """A panel for each figure that the axis values log, with a line for each trial."""
    names = log_names(history)
    if not names:
        return None
    figure, axes = panels(len(names))
    for panel, name in zip(axes, names, strict=True):
        rows = _some_trials(history[history[name].notna()])
        axis = _axis_that_logs(history, name)
        values = in_paper_order(axis_values(history, axis))
        for value in values:
            shade = colour(place_of(value, values))
            _draw(panel, rows[axis_values(rows, axis) == value], name, shade, value)
        if 0 < _LOG_SCALE_RATIO * rows[name].min() <= rows[name].max():
            panel.set_yscale("log")
        _finish(panel, name, history)
        legend(panel)
    return figure


def log_names(history: pd.DataFrame) -> list[str]:
    """The columns that axis values log, with at most `_MAX_ALIKE` that share their first word.

    A ledger keeps logs and a task's metrics together. What sets a metric apart is that baselines
    have it too, or that it is also measured on test data.
    """
    numbers = history.select_dtypes("number").dropna(axis="columns", how="all")
    others = {*STANDARD, *settings(history), *conditions(history)}
    baselines = numbers[history["loss"] == BASELINE]
    by_word: dict[str, list[str]] = {}
    for name in numbers.columns:
        if name in others or name in _TRAINER_LOGS or name.startswith(_METRIC_PREFIXES):
            continue
        if f"test_{name}" not in history and baselines[name].isna().all():
            by_word.setdefault(name.partition("_")[0], []).append(name)
    return [name for word in sorted(by_word) for name in by_word[word][:_MAX_ALIKE]]


def _axis_that_logs(history: pd.DataFrame, name: str) -> str:
    """The axis whose value alone tells whether a trial has the log; by default the last."""
    keys = [*_TRIAL, *AXES]
    logged = history.groupby(keys)[name].count() > 0
    for axis in reversed(AXES):
        if (logged.groupby(level=axis).nunique() == 1).all():
            return axis
    return AXES[-1]


def _some_trials(rows: pd.DataFrame) -> pd.DataFrame:
    """At most `MAX_CURVES` trials, evenly spaced, since more would only fill the panel."""
    number = rows.groupby(_TRIAL, sort=False).ngroup()
    return rows[number.isin(np.linspace(0, number.max(), MAX_CURVES).round())]


def _draw(panel: "Axes", rows: pd.DataFrame, metric: str, shade: str, name: str | None) -> None:
    if rows.empty:
        return
    curves = rows.pivot_table(metric, index="epoch", columns=_TRIAL)
    alpha = max(0.25, min(0.8, 10 / max(curves.shape[1], 1)))  # The more lines, the fainter.
    marker = "." if len(curves) == 1 else ""
    panel.plot(curves.index, curves.to_numpy(), color=shade, lw=0.8, alpha=alpha, marker=marker)
    if name is not None:
        panel.plot([], [], color=shade, label=label(name))


def _finish(panel: "Axes", name: str, history: pd.DataFrame) -> None:
    from matplotlib.ticker import MaxNLocator

    panel.set(xlabel="epoch", ylabel=label(name), xlim=(0.7, history["epoch"].max() + 0.3))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

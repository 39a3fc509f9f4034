"""Figures of how training went, epoch by epoch."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tune_constraints.analysis.output._plots import GREY, colour, label, legend, panels, place_of
from tune_constraints.analysis.reading._columns import in_paper_order
from tune_constraints.analysis.statistics._ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CURVES = 150
_MAX_GROUPS = 5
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
                own = history.merge(ranking.rows(config)[_TRIAL]).groupby("epoch")[metric].mean()
                panel.plot(own, ".-", color=shade, linewidth=2.2, label=name, zorder=3)
        _finish(panel, f"validation {metric}", history)
    legend(axes[1], 4)
    return figure


def integration_curves(history: pd.DataFrame) -> "Figure | None":
    """Lambda of each group under `monotone`, and how often the projections changed a gradient."""
    logged = [name for name in history.columns if history[name].notna().any()]
    names = [name for name in logged if name.startswith("lambda_")][:_MAX_GROUPS]
    names += [name for name in logged if name == "projection_rate"]
    if not names:
        return None
    figure, axes = panels(len(names))
    integrations = in_paper_order(history["integration"])
    for panel, name in zip(axes, names, strict=True):
        rows = _some_trials(history[history[name].notna()])
        for integration in integrations:
            shade = colour(place_of(integration, integrations))
            _draw(panel, rows[rows["integration"] == integration], name, shade, integration)
        if name != "projection_rate" and rows[name].max() > 0:
            panel.set_yscale("log", nonpositive="mask")
        _finish(panel, name.replace("lambda_", "lambda, ", 1), history)
        legend(panel)
    return figure


def _some_trials(rows: pd.DataFrame) -> pd.DataFrame:
    """At most `MAX_CURVES` trials, evenly spaced, since more would only fill the panel."""
    number = rows.groupby(_TRIAL, sort=False).ngroup()
    return rows[number.isin(np.linspace(0, number.max(), MAX_CURVES).round())]


def _draw(panel: "Axes", rows: pd.DataFrame, metric: str, shade: str, name: str | None) -> None:
    if rows.empty:
        return
    curves = rows.pivot_table(metric, index="epoch", columns=_TRIAL)
    alpha = max(0.25, min(0.8, 10 / max(curves.shape[1], 1)))
    marker = "." if len(curves) == 1 else ""
    panel.plot(curves.index, curves.to_numpy(), color=shade, lw=0.8, alpha=alpha, marker=marker)
    if name is not None:
        panel.plot([], [], color=shade, label=label(name))


def _finish(panel: "Axes", name: str, history: pd.DataFrame) -> None:
    from matplotlib.ticker import MaxNLocator

    panel.set(xlabel="epoch", ylabel=label(name), xlim=(0.7, history["epoch"].max() + 0.3))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

"""Top-k means for each value of an axis, setting or condition (Song and Lee, Figures 4 to 6)."""

import logging
from itertools import pairwise
from numbers import Integral
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tune_constraints.analysis._surrogate import Surface, TunedCells, axis_groups
from tune_constraints.analysis.reading._columns import axes_for, axis_values, in_paper_order
from tune_constraints.analysis.statistics._axis import Level, comparisons
from tune_constraints.analysis.statistics._conditions import with_columns, with_conditions
from tune_constraints.analysis.statistics._intervals import LEVEL, Estimate, top_mean
from tune_constraints.analysis.statistics._landscape import Landscape
from tune_constraints.analysis.statistics._measure import measure
from tune_constraints.analysis.statistics._ranking import LIMIT_MET, Ranking, rankings
from tune_constraints.core import InputError
from tune_constraints.core._columns import CELL
from tune_constraints.core._records import AXES, BASELINE, PAPER_K

logger = logging.getLogger(__name__)


_DRAWS = 400
_TAIL = (1 - LEVEL) / 2


class TunedMean(NamedTuple):
    """An estimate with its interval, and whether it cannot be told from the next best value's."""

    estimate: float
    low: float
    high: float
    too_close: bool


def tuned_means(landscape: Landscape, k: int) -> dict[tuple[str, str], TunedMean]:
    """By axis and value. Empty if there are too few trials to estimate from.

    The estimate tunes each cell by what the surface knows now, since the best of many uncertain
    levels would favour the least tried cells. The interval's upper end allows for that best. Both
    ends also allow for the luck of the one seed that search trials share, taken to be as large as
    one trial's noise. That luck cancels between two values.
    """
    surface = landscape.surface
    if surface is None:
        return {}
    generator = np.random.default_rng(0)
    tuned = TunedCells(surface, landscape.with_leaders(), _DRAWS, generator)
    chosen, best = tuned.as_chosen(), tuned.at_best()
    luck = np.sqrt(surface.noise) * generator.standard_normal((_DRAWS, 1))
    draws, means = {}, {}
    for key, members in axis_groups(landscape.cells).items():
        draws[key] = _top_mean(surface, chosen[:, members], k)
        low = np.quantile(_top_mean(surface, chosen[:, members] + luck, k), _TAIL)
        high = np.quantile(_top_mean(surface, best[:, members] + luck, k), 1 - _TAIL)
        means[key] = TunedMean(float(np.median(draws[key])), float(low), float(high), False)
    ordered = sorted(means, key=lambda key: (key[0], -means[key].estimate))
    for upper, lower in pairwise(ordered):
        if upper[0] == lower[0] and np.quantile(draws[upper] - draws[lower], _TAIL) <= 0:
            means[upper] = means[upper]._replace(too_close=True)
    return means


def _top_mean(surface: Surface, levels: np.ndarray, k: int) -> np.ndarray:
    """From the levels of cells [draws, cells] to the mean score of each draw's `k` best."""
    return surface.figure(np.sort(levels)[:, -k:]).mean(1)


def top_by(task_rankings: list[Ranking], axis: str, k: int, columns: list[str]) -> pd.DataFrame:
    """`top_k` for an axis other than the three. It has those `columns`, and `gain`."""
    rows = []
    for comparison in comparisons(task_rankings, axis):
        value_rows = [
            {"task": str(comparison.context), "axis": axis, **_figures(level, k)}
            for level in comparison.levels
            if len(level.ranking.constrained)
        ]
        rows += sorted(value_rows, key=itemgetter("score"), reverse=True)
        notes = list(comparison.notes)
        if absent := [one.value for one in comparison.levels if one.ranking.constrained.empty]:
            notes.append(f"No usable constrained trial has the {axis} {', '.join(absent)}.")
        if len({(row["n"], row["tried"]) for row in value_rows}) > 1:
            notes.append(
                "Counts of cells or trials are unequal. A top-k mean favours the value with more "
                "to choose from; `effects` compares matched cells."
            )
        for note in notes:
            logger.warning("%s: %s", comparison.context, note)
    table = pd.DataFrame(rows, columns=[*columns, "gain"])
    return with_columns(table, [row["condition"] for row in rows])


def _figures(level: Level, k: int) -> dict[str, Any]:
    ranking = level.ranking
    cells = ranking.constrained
    top = cells.head(k)
    interval = top_mean([ranking.sample(config, "score") for config in cells.index], k)
    return {
        "condition": ranking.context.condition,
        "value": level.value,
        **_top_figures(cells, k, interval),
        "tried": int((ranking.trials["loss"] != BASELINE).sum()),
        "trials": " ".join(trial for c in top.index for trial in ranking.rows(c)["trial"]),
        "estimated": False,
        "too_close_to_next": False,
        "gain": fmean(measure(ranking, c, "gain", level.whole).mean for c in top.index),
    }


DEFAULT_K = PAPER_K

_COLUMNS = [
    "task",
    "axis",
    "value",
    "n",
    "h_beta",
    "score",
    "low",
    "high",
    "best_cell",
    "best_h_beta",
    "best_score",
    "tried",
    "trials",
    "estimate",
    "estimate_low",
    "estimate_high",
    "estimated",
    "too_close_to_next",
]
_ESTIMATED = ("estimate", "estimate_low", "estimate_high", "too_close_to_next")


def top_k(
    results: pd.DataFrame, axis: str | None = None, *, k: int = DEFAULT_K, beta: float | None = None
) -> pd.DataFrame:
    """For each task and value of `axis` (or of all three), the mean of its `k` best cells.

    A cell counts once, by its best configuration on validation data; baselines stay out.
    `axis` may also be a setting or an ablated key. The means are then the observed ones, and `gain`
    has each minus the baseline's score.

    Returns:
        `task`, `axis`, `value`; `n`, the cells available; the mean `h_beta` and `score` (equal,
        unless the objective is `max_violation`); `low` and `high`, a 95% interval for `score`
        where every cell behind it has several seeds; `best_cell` with its `best_h_beta` and
        `best_score`; `tried`, the trials that the value was given; and `trials`, the ids of
        those behind the figure.

        `estimate` is the mean `score` that the value would have with every cell tuned, with a 95%
        interval from `estimate_low` to `estimate_high`. Where cells are missing or unequally
        tuned it comes from a model of all the trials, `estimated` is true, and `too_close_to_next`
        marks a value that cannot be told from the one below it. For a full grid it repeats
        `score`. Within a task and axis the best value comes first, by `estimate` if there is one.
    """
    check_k(k)
    task_rankings = rankings(results, beta)
    if axis is not None and axis not in AXES:
        return top_by(task_rankings, axis, k, _COLUMNS)
    tables = []
    for ranking in task_rankings:
        tables.append(top_table(Landscape(ranking), axis, k))
        for note in top_notes(ranking, tables[-1]):
            logger.warning("%s: %s", ranking.task, note)
    filled = [table for table in tables if len(table)]
    table = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame(columns=_COLUMNS)
    return with_conditions(table, (ranking.context for ranking in task_rankings))


def check_k(k: int) -> None:
    """Raise `InputError` unless `k` is a positive whole number."""
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, found {k!r}")


def top_table(landscape: Landscape, only: str | None, k: int) -> pd.DataFrame:
    """One task's rows of `top_k`, for the axis `only` or for all three."""
    ranking = landscape.ranking
    means = {} if landscape.is_full_grid else tuned_means(landscape, k)
    trials = ranking.trials.groupby(list(CELL), dropna=False, as_index=False).size()
    rows = []
    for axis in axes_for(only):
        tried = trials["size"].groupby(axis_values(trials, axis)).sum()
        observed = _observed(ranking, axis, k)
        axis_rows = []
        for value in dict.fromkeys(
            [*observed, *(value for of_axis, value in means if of_axis == axis)]
        ):
            row = {"task": ranking.task, "axis": axis, "value": value, "tried": int(tried[value])}
            row |= observed.get(value, {"n": 0, "trials": ""})
            row |= {"estimated": bool(means), "too_close_to_next": False}
            if means:
                row |= dict(zip(_ESTIMATED, means[axis, value], strict=True))
            elif landscape.is_full_grid:
                row |= {
                    "estimate": row["score"],
                    "estimate_low": row["low"],
                    "estimate_high": row["high"],
                }
            axis_rows.append(row)
        rows += sorted(axis_rows, key=itemgetter("estimate" if means else "score"), reverse=True)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _observed(ranking: Ranking, axis: str, k: int) -> dict[str, dict[str, Any]]:
    """The measured figures of each value that has a usable cell."""
    cells = ranking.constrained
    counted = ranking.counted.loc[ranking.counted["config"].isin(cells.index), ["config", "trial"]]
    figures = {}
    for value, group in cells.groupby(axis_values(cells, axis), sort=False):
        trials = counted.loc[counted["config"].isin(group.head(k).index), "trial"]
        figures[value] = _top_figures(group, k, _interval(ranking, group, k))
        figures[value]["trials"] = " ".join(trials)
    return figures


def _top_figures(cells: pd.DataFrame, k: int, interval: Estimate) -> dict[str, Any]:
    """Those of the k best of `cells`, which are in order, and of the very best."""
    top, best = cells.head(k), cells.iloc[0]
    return {
        "n": len(cells),
        "h_beta": top["h_beta"].mean(),
        "score": top["score"].mean(),
        "low": interval.low,
        "high": interval.high,
        "best_cell": best["cell"],
        "best_h_beta": best["h_beta"],
        "best_score": best["score"],
    }


def _interval(ranking: Ranking, cells: pd.DataFrame, k: int) -> Estimate:
    """The top-k mean, with an interval widened to allow for the luck of choosing the k best."""
    if "seeds" not in ranking.counted and (cells["seeds"].head(k) == 1).any():
        return Estimate(cells["score"].head(k).mean(), 1)
    return top_mean([ranking.sample(config, "score") for config in cells.index], k)


def top_notes(ranking: Ranking, table: pd.DataFrame) -> list[str]:
    """Notes on whatever makes a `top_table` an unfair comparison."""
    notes, unequal = [], []
    tried = ranking.trials[list(CELL)].drop_duplicates()
    constrained = tried[tried["loss"] != BASELINE]
    for axis, axis_rows in table.groupby("axis", sort=False):
        spans = [
            f"{min(counts)} to {max(counts)} {unit}"
            for key, unit in (("n", "cells"), ("tried", "trials"))
            if len(counts := set(axis_rows[key])) > 1
        ]
        if spans:
            unequal.append(f"{axis}: {', '.join(spans)}")
        ranked = set(axis_rows.loc[axis_rows["n"] > 0, "value"])
        if absent := [v for v in in_paper_order(axis_values(constrained, axis)) if v not in ranked]:
            notes.append(f"No completed, uncollapsed trial has the {axis} {', '.join(absent)}.")
    cells = ranking.constrained
    if len(beyond := cells.loc[~cells["meets_limit"] & (cells["score"] > LIMIT_MET), "cell"]):
        notes.append(
            f"Scores are means over seeds. {', '.join(beyond)} met max_violation on some seeds "
            "but not on their mean, so `best` and `export` count the limit as missed."
        )
    if table["estimated"].any():
        notes.append(
            "Cells are missing or unequally tuned, so the order is estimated, by a model of all "
            "the trials, for a sweep that had tuned every cell. More trials, with "
            "`search.goal: axes`, narrow the intervals."
        )
    elif unequal:
        notes.append(
            f"Counts are unequal ({'; '.join(unequal)}). A top-k mean favours the value with more "
            "to choose from; `effects` compares matched cells."
        )
    return notes

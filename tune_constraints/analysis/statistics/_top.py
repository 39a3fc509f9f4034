"""Per-axis top-k: Song and Lee's Figures 4 to 6, as a table."""

import logging
from numbers import Integral
from operator import itemgetter
from typing import Any

import pandas as pd

from tune_constraints._records import AXES, BASELINE, CELL, PAPER_K
from tune_constraints.analysis.reading._columns import axes_for, axis_values, in_paper_order
from tune_constraints.analysis.statistics._conditions import with_conditions
from tune_constraints.analysis.statistics._estimates import tuned_means
from tune_constraints.analysis.statistics._intervals import Estimate, top_mean
from tune_constraints.analysis.statistics._landscape import Landscape
from tune_constraints.analysis.statistics._ranking import LIMIT_MET, Ranking, rankings
from tune_constraints.analysis.statistics._top_by import top_by
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)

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
    found = rankings(results, beta)
    if axis is not None and axis not in AXES:
        return top_by(found, axis, k, _COLUMNS)
    tables = []
    for ranking in found:
        tables.append(top_table(ranking, axis, k))
        for note in top_notes(ranking, tables[-1]):
            logger.warning("%s: %s", ranking.task, note)
    filled = [table for table in tables if len(table)]
    table = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame(columns=_COLUMNS)
    return with_conditions(table, (ranking.context for ranking in found))


def check_k(k: int) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, found {k!r}")


def top_table(ranking: Ranking, only: str | None, k: int) -> pd.DataFrame:
    landscape = Landscape(ranking)
    means = {} if landscape.is_full_grid else tuned_means(landscape, k)
    trials = ranking.trials.groupby(list(CELL), dropna=False, as_index=False).size()
    rows = []
    for axis in axes_for(only):
        tried = trials["size"].groupby(axis_values(trials, axis)).sum()
        observed = _observed(ranking, axis, k)
        found = []
        for value in dict.fromkeys([*observed, *(value for own, value in means if own == axis)]):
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
            found.append(row)
        rows += sorted(found, key=itemgetter("estimate" if means else "score"), reverse=True)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _observed(ranking: Ranking, axis: str, k: int) -> dict[str, dict[str, Any]]:
    """The measured figures of each value that has a usable cell."""
    cells = ranking.constrained
    counted = ranking.counted.loc[ranking.counted["config"].isin(cells.index), ["config", "trial"]]
    found = {}
    for value, group in cells.groupby(axis_values(cells, axis), sort=False):
        top, best = group.head(k), group.iloc[0]
        interval = _interval(ranking, group, k)
        found[value] = {
            "n": len(group),
            "h_beta": top["h_beta"].mean(),
            "score": top["score"].mean(),
            "low": interval.low,
            "high": interval.high,
            "best_cell": best["cell"],
            "best_h_beta": best["h_beta"],
            "best_score": best["score"],
            "trials": " ".join(counted.loc[counted["config"].isin(top.index), "trial"]),
        }
    return found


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
    for axis, own in table.groupby("axis", sort=False):
        spans = [
            f"{min(counts)} to {max(counts)} {unit}"
            for key, unit in (("n", "cells"), ("tried", "trials"))
            if len(counts := set(own[key])) > 1
        ]
        if spans:
            unequal.append(f"{axis}: {', '.join(spans)}")
        ranked = set(own.loc[own["n"] > 0, "value"])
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

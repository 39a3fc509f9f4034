"""The effect of one axis value against another, with the other two axes held equal."""

import logging
from collections.abc import Sequence
from itertools import combinations
from statistics import median_low

import pandas as pd

from tune_constraints._records import AXES, BASELINE
from tune_constraints.analysis.reading._columns import axes_for, axis_values, in_paper_order
from tune_constraints.analysis.statistics._intervals import (
    Estimate,
    Sample,
    calls,
    contrast,
    estimate,
)
from tune_constraints.analysis.statistics._ranking import Ranking, rankings

logger = logging.getLogger(__name__)

_COLUMNS = [
    "task",
    "axis",
    "metric",
    "value",
    "versus",
    "cells",
    "wins",
    "seeds",
    "difference",
    "low",
    "high",
    "p",
    "verdict",
]

Pairs = Sequence[tuple[str, str]]
Matched = list[tuple[Sample, Sample]]


def effects(
    results: pd.DataFrame,
    axis: str | None = None,
    *,
    metric: str = "score",
    pairs: Pairs | None = None,
    beta: float | None = None,
) -> pd.DataFrame:
    """For each two values of an axis, their mean difference over cells that match otherwise.

    Each cell takes part by its best configuration on validation data, whatever the `metric`.

    Args:
        pairs: Planned comparisons, such as `[("proj_con", "static")]`. By default every pair that
            has matched cells, with the higher value first.

    Returns:
        `value`, `versus`, the number of matched `cells`, the number of them in which `value` is
        higher (`wins`), the `difference` with a 95% interval from `low` to `high`, and `p`.
        `verdict` is `higher`, `lower` or `too close to call`, and allows for the number of pairs
        on that axis.
    """
    axes_for(axis)
    rows = []
    for ranking in rankings(results, beta):
        table = effects_table(ranking, axis, metric, pairs)
        if pairs and table.empty:
            continue
        for note in effects_notes(ranking, table):
            logger.warning("%s: %s", ranking.task, note)
        rows += table.to_dict("records")
    return pd.DataFrame(rows, columns=_COLUMNS)


def effects_table(
    ranking: Ranking, only: str | None, metric: str, pairs: Pairs | None = None
) -> pd.DataFrame:
    cells = ranking.tuned[ranking.tuned["loss"] != BASELINE]
    places = pd.DataFrame({axis: axis_values(cells, axis) for axis in AXES})
    samples = {config: ranking.sample(config, metric) for config in cells.index}
    rows = []
    for axis in axes_for(only):
        by_value: dict[str, dict[tuple[str, ...], Sample]] = {}
        others = [other for other in AXES if other != axis]
        for config, value, *rest in places[[axis, *others]].itertuples():
            if samples[config].n:
                by_value.setdefault(value, {})[tuple(rest)] = samples[config]
        found, estimates = [], []
        for value, versus in pairs or combinations(in_paper_order(places[axis]), 2):
            first, second = by_value.get(value, {}), by_value.get(versus, {})
            matched = [(first[place], second[place]) for place in first if place in second]
            if not matched:
                continue
            if not pairs and sum(a.mean - b.mean for a, b in matched) < 0:
                value, versus, matched = versus, value, [(b, a) for a, b in matched]
            wins = sum(a.mean > b.mean for a, b in matched)
            effect, seeds = _effect(matched)
            estimates.append(effect)
            found.append(
                {
                    "task": ranking.task,
                    "axis": axis,
                    "metric": metric,
                    "value": value,
                    "versus": versus,
                    "cells": len(matched),
                    "wins": wins,
                    "seeds": seeds,
                    "difference": effect.mean,
                    "low": effect.low,
                    "high": effect.high,
                    "p": effect.p,
                }
            )
        for row, call in zip(found, calls(estimates), strict=True):
            rows.append(row | {"verdict": call})
    return pd.DataFrame(rows, columns=_COLUMNS)


def _effect(matched: Matched) -> tuple[Estimate, int]:
    """The wider of two intervals, and the number of seeds that a typical cell has.

    The spread over cells holds the luck of each cell's tuning, but not the luck of seeds that all
    cells share. The spread over seeds holds just the opposite.
    """
    over_cells = estimate(Sample.of({i: a.mean - b.mean for i, (a, b) in enumerate(matched)}))
    weight = 1 / len(matched)
    terms = [term for a, b in matched for term in ((weight, a), (-weight, b))]
    repeated = [term for term in terms if term[1].n > 1]
    if not repeated or (len(matched) == 1 and len(repeated) == 1):
        return over_cells, 1
    over_seeds = contrast(repeated, sum(w * sample.mean for w, sample in terms if sample.n == 1))
    return over_cells.widened(over_seeds), median_low(sample.n for _, sample in terms)


def effects_notes(ranking: Ranking, table: pd.DataFrame) -> list[str]:
    if table.empty:
        return ["No two finished cells differ on just one axis, so there is nothing to match."]
    notes = []
    trials = ranking.trials
    searched = trials[(trials["stage"] == "search") & (trials["loss"] != BASELINE)]
    tuning = searched.groupby("cell")["config"].nunique()
    if tuning.nunique() > 1 or (searched["status"] == "pruned").any():
        notes.append(
            f"The cells were not tuned alike ({tuning.min()} to {tuning.max()} configurations "
            f"each, {(searched['status'] == 'pruned').sum()} pruned), which favours those that got "
            "more. For a fair comparison, run a grid without pruning."
        )
    if (table["seeds"] == 1).any():
        notes.append(
            "Most cells have one seed, so the intervals hold for that seed only. "
            "`confirm: {per: cell}` gives every cell fresh ones."
        )
    return notes

"""The top-k mean of each value of a setting or a condition."""

import logging
from operator import itemgetter
from statistics import fmean
from typing import Any

import pandas as pd

from tune_constraints._records import BASELINE
from tune_constraints.analysis.statistics._axis import Level, comparisons
from tune_constraints.analysis.statistics._conditions import with_columns
from tune_constraints.analysis.statistics._intervals import top_mean
from tune_constraints.analysis.statistics._measure import measure
from tune_constraints.analysis.statistics._ranking import Ranking

logger = logging.getLogger(__name__)


def top_by(found: list[Ranking], axis: str, k: int, columns: list[str]) -> pd.DataFrame:
    """`top_k` for an axis other than the three. It has those `columns`, and `gain`."""
    rows = []
    for comparison in comparisons(found, axis):
        own = [
            {"task": str(comparison.context), "axis": axis, **_figures(level, k)}
            for level in comparison.levels
            if len(level.ranking.constrained)
        ]
        rows += sorted(own, key=itemgetter("score"), reverse=True)
        notes = list(comparison.notes)
        if absent := [one.value for one in comparison.levels if one.ranking.constrained.empty]:
            notes.append(f"No usable constrained trial has the {axis} {', '.join(absent)}.")
        if len({(row["n"], row["tried"]) for row in own}) > 1:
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
    top, best = cells.head(k), cells.iloc[0]
    interval = top_mean([ranking.sample(config, "score") for config in cells.index], k)
    return {
        "condition": ranking.context.condition,
        "value": level.value,
        "n": len(cells),
        "h_beta": top["h_beta"].mean(),
        "score": top["score"].mean(),
        "low": interval.low,
        "high": interval.high,
        "best_cell": best["cell"],
        "best_h_beta": best["h_beta"],
        "best_score": best["score"],
        "tried": int((ranking.trials["loss"] != BASELINE).sum()),
        "trials": " ".join(trial for c in top.index for trial in ranking.rows(c)["trial"]),
        "estimated": False,
        "too_close_to_next": False,
        "gain": fmean(measure(ranking, c, "gain", level.whole).mean for c in top.index),
    }

"""Each configuration over its seeds, and its paired difference from another."""

import logging
import math
from collections.abc import Sequence

import pandas as pd

from tune_constraints._records import BASELINE
from tune_constraints._wording import unknown
from tune_constraints.analysis.statistics._intervals import Estimate, calls, difference, estimate
from tune_constraints.analysis.statistics._ranking import Ranking, rankings
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)

_COLUMNS = [
    "task",
    "metric",
    "cell",
    "config",
    "n",
    "lost",
    "mean",
    "std",
    "low",
    "high",
    "against",
    "difference",
    "difference_low",
    "difference_high",
    "p",
    "verdict",
]


def compare(
    results: pd.DataFrame,
    metrics: str | Sequence[str] | None = None,
    *,
    against: str = BASELINE,
    beta: float | None = None,
) -> pd.DataFrame:
    """The winner and the confirmed configurations (without any, each cell's best), in order.

    Args:
        metrics: Numeric columns. By default performance, violation and score, on test data.
        against: The cell (by its best configuration) or the `config` to subtract.

    Returns:
        For each task, metric and configuration: `n` seeds that have the metric, `lost` seeds that
        diverged or collapsed, `mean`, `std`, and a 95% interval from `low` to `high`; then the
        `difference`, paired by seed, with its own interval and `p`. `verdict` is `higher`, `lower`
        or `too close to call`, and allows for the number of configurations compared.
    """
    found = rankings(results, beta)
    names = [metrics] if isinstance(metrics, str) else metrics
    if against != BASELINE and all(_reference(ranking, against) is None for ranking in found):
        cells = dict.fromkeys(cell for ranking in found for cell in ranking.configs["cell"])
        raise InputError(unknown("cell to compare against", against, cells))
    rows = []
    for ranking in found:
        if _reference(ranking, against) is None:
            logger.warning("%s: no trial of %s completed: no differences.", ranking.task, against)
        rows += compare_table(ranking, names, against).to_dict("records")
    return pd.DataFrame(rows, columns=_COLUMNS)


def _reference(ranking: Ranking, against: str) -> str | None:
    if against in ranking.configs.index:
        return against
    return next(iter(ranking.tuned.index[ranking.tuned["cell"] == against]), None)


def compare_table(ranking: Ranking, metrics: Sequence[str] | None, against: str) -> pd.DataFrame:
    reference, configs = _reference(ranking, against), ranking.configs
    confirmed = configs["confirmed"]
    shown = confirmed if confirmed.any() else configs.index.isin(ranking.tuned.index)
    winner = ranking.winner.config if ranking.winner else None
    configs = configs[shown | configs.index.isin([reference, winner])]
    rows = []
    for metric in metrics or [ranking.split + m for m in ("performance", "violation", "score")]:
        samples = [ranking.sample(config, metric) for config in configs.index]
        gaps = [
            Estimate(math.nan, 0)
            if reference in (None, config)
            else difference(sample, ranking.sample(str(reference), metric))
            for config, sample in zip(configs.index, samples, strict=True)
        ]
        for row, sample, gap, call in zip(
            configs.itertuples(), samples, gaps, calls(gaps), strict=True
        ):
            own = estimate(sample)
            rows.append(
                {
                    "task": ranking.task,
                    "metric": metric,
                    "cell": row.cell,
                    "config": row.Index,
                    "n": own.n,
                    "lost": row.lost,
                    "mean": own.mean,
                    "std": own.std,
                    "low": own.low,
                    "high": own.high,
                    "against": against,
                    "difference": gap.mean,
                    "difference_low": gap.low,
                    "difference_high": gap.high,
                    "p": gap.p,
                    "verdict": call if gap.n else None,
                }
            )
    return pd.DataFrame(rows, columns=_COLUMNS)

"""A configuration's figure on each seed: a column, or its gain over the baseline."""

from tune_constraints.analysis.statistics._intervals import Sample, difference
from tune_constraints.analysis.statistics._ranking import Ranking

_SHORT_NAMES = {"gain": "score", "test_gain": "test_score"}


def gained(ranking: Ranking, metric: str) -> str | None:
    """The column of which `metric` is the gain, as `violation` is for `violation_gain`."""
    if metric in ranking.trials:
        return None
    if metric.endswith("_gain") and metric not in _SHORT_NAMES:
        return metric.removesuffix("_gain")
    return _SHORT_NAMES.get(metric)


def measure(ranking: Ranking, config: str, metric: str, whole: Ranking | None = None) -> Sample:
    """The configuration's `metric`. A gain is over the baseline of `whole`, or else `ranking`."""
    column = gained(ranking, metric)
    if column is None:
        return ranking.sample(config, metric)
    sample, whole = ranking.sample(config, column), whole or ranking
    if whole.baseline is None:
        return Sample.of({})
    baseline = whole.sample(whole.baseline, column)
    if sample.by_seed and sample.by_seed.keys() == baseline.by_seed.keys():
        return Sample.of(
            {seed: sample.by_seed[seed] - baseline.by_seed[seed] for seed in sample.by_seed}
        )
    gap = difference(sample, baseline)
    return Sample(gap.mean, gap.n, {}, gap.std)


def baseline_note(ranking: Ranking, metric: str) -> str | None:
    """A note if `metric` is a gain and there is nothing to gain over."""
    if gained(ranking, metric) is None or ranking.baseline is not None:
        return None
    return f"No baseline (loss `none`) completed in {ranking.task}, so its {metric} is unknown."

"""Choosing among training with constraints, enforcing them at prediction, both and neither."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from tune_constraints._records import BASELINE, Standing
from tune_constraints.analysis.reading._scores import with_scores
from tune_constraints.analysis.statistics._choice import Choice, choose, without_luck
from tune_constraints.analysis.statistics._intervals import Estimate, Sample, difference
from tune_constraints.analysis.statistics._ranking import Ranking

Approach = Literal["neither", "enforce", "train", "both"]

APPROACHES: tuple[Approach, ...] = ("neither", "enforce", "train", "both")
"""From the simplest. Enforcing needs no change to training, and no weight to tune."""

ENFORCED: tuple[Approach, ...] = ("enforce", "both")

LEAST_GAIN = 0.005
"""Without an interval, a smaller gain in score is too close to call: 5 items in 1,000."""

_MEASURES = ("performance", "violation")
_FIGURES = [split + name for split in ("", "test_") for name in (*_MEASURES, "h_beta", "score")]


@dataclass(frozen=True)
class Candidate:
    """The best configuration for one approach.

    Attributes:
        ranking: The trials that it was chosen from.
        score: Its validation score on each seed.
        fair_score: The score on each seed of what the other seeds would have chosen.
    """

    ranking: Ranking
    standing: Standing
    choice: Choice
    score: Sample
    fair_score: Sample


def candidates(ranking: Ranking) -> dict[Approach, Candidate | None]:
    """Each measured approach's own winner, simplest first. None if it has no usable trial."""
    enforced = _enforced_trials(ranking)
    pools: dict[Approach, pd.DataFrame] = {
        "neither": ranking.trials[ranking.trials["loss"] == BASELINE],
        "enforce": enforced[enforced["loss"] == BASELINE],
        "train": ranking.trials[ranking.trials["loss"] != BASELINE],
        "both": enforced[enforced["loss"] != BASELINE],
    }
    found = {}
    for approach, trials in pools.items():
        ended = ["completed"] if approach in ENFORCED else ["completed", "diverged"]
        if trials["status"].isin(ended).any():
            own = Ranking(ranking.task, trials, ranking.objective, ranking.context)
            found[approach] = _candidate(own, approach)
    return found


def _enforced_trials(ranking: Ranking) -> pd.DataFrame:
    """The trials that were measured with the rules enforced, with those figures as their own.

    A trial that diverged stays, since it counts as 0 with or without enforcement.
    """
    measures = [*_MEASURES, ranking.objective.shown_as]
    names = {f"{split}enforced_{m}": split + m for split in ("", "test_") for m in measures}
    figures = ranking.trials.reindex(columns=list(names)).astype(float).rename(columns=names)
    measured = figures["performance"].notna() & figures["violation"].notna()
    trials = ranking.trials.assign(**{name: figures[name] for name in figures})
    return with_scores(trials[measured | (trials["status"] == "diverged")], ranking.objective)


def _candidate(ranking: Ranking, approach: Approach) -> Candidate | None:
    if ranking.winner is None:
        return None
    config, fair = ranking.winner.config, without_luck(ranking)
    choice = choose(ranking, config, fair)
    if approach in ENFORCED:  # The other metrics were measured without enforcement.
        metric = ranking.objective.shown_as
        measured = {*_FIGURES, metric, f"test_{metric}"}
        figures = {name: value for name, value in choice.metrics.items() if name in measured}
        choice = replace(choice, metrics=figures)
    score = ranking.sample(config, "score")
    return Candidate(ranking, ranking.winner, choice, score, fair.get("score", score))


def margin(first: Candidate, second: Candidate) -> Estimate:
    """The difference in validation score, paired by seed."""
    fair = difference(first.fair_score, second.fair_score)
    return difference(first.score, second.score).widened(fair)


def is_clear(gap: Estimate) -> bool:
    """Whether a difference in score, either way, is more than too close to call."""
    if gap.has_interval:
        return gap.low > 0 or gap.high < 0
    return abs(gap.mean) >= LEAST_GAIN


def advise(usable: Mapping[Approach, Candidate]) -> Approach:
    """The simplest approach that no other clearly beats, and that no simpler one equals.

    Only those within `max_violation` compete. If there are none, it is the one that comes closest.
    """
    within = {key: found for key, found in usable.items() if found.standing.meets_limit}
    if not within:
        return max(usable, key=lambda approach: usable[approach].standing.merit)

    def beats(rival: Approach, approach: Approach) -> bool:
        gain = margin(within[rival], within[approach])
        if APPROACHES.index(rival) < APPROACHES.index(approach):
            return gain.mean >= 0
        return gain.mean > 0 and is_clear(gain)

    return next(key for key in within if not any(beats(rival, key) for rival in within))

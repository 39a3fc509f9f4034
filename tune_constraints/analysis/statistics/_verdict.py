"""The answer of a sweep: its best configuration beside the baseline."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from tune_constraints._records import BASELINE, Params
from tune_constraints.analysis.reading._results import PathLike
from tune_constraints.analysis.statistics._intervals import (
    TOO_CLOSE,
    Estimate,
    Sample,
    difference,
    estimate,
    held_out,
)
from tune_constraints.analysis.statistics._ranking import Ranking, rankings
from tune_constraints.analysis.statistics._unconfirmed import Folders, folders_of, lead_note
from tune_constraints.core import Objective

_MEASURES = ("performance", "violation")


@dataclass(frozen=True)
class Choice:
    """A configuration that was chosen on validation data, and what it measured.

    Attributes:
        cell: Its values on the three axes, as in `soft/sampling-10/static`.
        config: Its id in the `config` column.
        trial: Its best trial.
        params: Its axis values and settings.
        confirmed: Whether the figures come from fresh seeds rather than from the search.
        seeds: The number of seeds behind its figures.
        lost: How many of its `seeds` diverged or collapsed. They count as 0 in the scores.
        metrics: By column, such as `violation` or `test_h_beta`.
    """

    cell: str
    config: str
    trial: str
    params: Params
    confirmed: bool
    seeds: int
    lost: int
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Verdict:
    """One task's answer. `str` gives the recommendation in a sentence or two.

    Attributes:
        task: The task's name.
        objective: What the configurations were ranked by.
        best: None if no trial completed without collapsing. It may be the baseline.
        baseline: The best configuration with the loss `none`.
        difference: The best minus the baseline for each metric, paired by seed.
        meets_limit: Whether the best is within `max_violation`; None without a limit.
        left_out: The number of trials that could not be named best, for each reason.
        notes: What a reader must know before quoting the figures. A note's second line, if it has
            one, is a command.
    """

    task: str
    objective: Objective
    best: Choice | None
    baseline: Choice | None
    difference: dict[str, Estimate]
    meets_limit: bool | None
    left_out: dict[str, int]
    notes: list[str]

    def __str__(self) -> str:
        if self.best is None:
            return f"On {self.task}, no trial completed without collapsing, so none can be advised."
        prefix = "test_" if "test_score" in self.best.metrics else ""
        performance, violation = (self.best.metrics[prefix + m].mean for m in _MEASURES)
        name = "the unconstrained baseline" if self.best.cell == BASELINE else self.best.cell
        advice = f"use {name}" if self.meets_limit is not False else f"{name} comes closest"
        sentence = (
            f"On {self.task}, for {self.objective}, {advice}: {prefix.replace('_', ' ')}"
            f"performance {performance:.3f} and violation {violation:.3f}"
        )
        gain = self.difference.get(f"{prefix}score")
        if self.baseline is None or gain is None:
            return sentence + "."
        performance, violation = (self.baseline.metrics[prefix + m].mean for m in _MEASURES)
        sentence += f", against the baseline's {performance:.3f} and {violation:.3f}."
        lost = self.best.lost + self.baseline.lost
        figure = "H-beta" if self.objective.max_violation is None and lost == 0 else "score"
        sentence += f" The difference in {figure} is {gain.mean:+.3f}"
        if not gain.has_interval:
            return sentence + ", on one seed and so of unknown certainty."
        if gain.low > 0:
            call = "a gain"
        elif gain.high < 0:
            call = "a loss"
        else:
            call = TOO_CLOSE
        return (
            f"{sentence} (95% interval {gain.low:+.3f} to {gain.high:+.3f}, {gain.n} seeds), "
            f"which is {call}."
        )


def verdict(
    results: pd.DataFrame, *, beta: float | None = None, sources: Iterable[PathLike] = ()
) -> list[Verdict]:
    """For each task, the configuration that is best on validation data beside the baseline.

    Args:
        sources: The paths that `results` was loaded from. For a sweep folder among them, the note
            on an unconfirmed leader ends with the command that confirms it.
    """
    folders = folders_of(sources)
    return [verdict_of(ranking, folders) for ranking in rankings(results, beta, quiet=True)]


def verdict_of(ranking: Ranking, folders: Folders) -> Verdict:
    best = baseline = meets_limit = None
    differences = {}
    if ranking.baseline is not None:
        baseline = _choose(ranking, ranking.baseline, {})
    if ranking.winner:
        config = ranking.winner.config
        fair = {} if config == ranking.baseline else _without_luck(ranking)
        best = _choose(ranking, config, fair)
        if ranking.objective.max_violation is not None:
            meets_limit = ranking.winner.meets_limit
    if best and baseline and best.config != baseline.config:
        for metric in [metric for metric in best.metrics if metric in baseline.metrics]:
            other = ranking.sample(baseline.config, metric)
            differences[metric] = difference(ranking.sample(best.config, metric), other).widened(
                difference(fair[metric], other) if metric in fair else None
            )
    notes = _notes(ranking, best, baseline, lead_note(ranking, folders))
    return Verdict(
        ranking.task,
        ranking.objective,
        best,
        baseline,
        differences,
        meets_limit,
        ranking.left_out,
        notes,
    )


def _metrics(ranking: Ranking) -> list[str]:
    numeric = ranking.counted.select_dtypes("number").columns
    skipped = {*ranking.settings, "seed", "seeds", "samples", "epochs", "items", "test_items"}
    return [
        name
        for name in map(str, numeric)
        if name not in skipped and not name.startswith("objective_") and not name.endswith("_std")
    ]


def _without_luck(ranking: Ranking) -> dict[str, Sample]:
    """Each metric of the winner, were it chosen without the seed on which it is measured."""
    ranked = ranking.ranked
    rivals = ranked[(ranked["confirmed"] == ranked["confirmed"].iloc[0]) & (ranked["seeds"] > 1)]
    configs = rivals.index[rivals["loss"] != BASELINE] if ranked["seeds"].iloc[0] > 1 else []
    scores = [ranking.sample(config, "score") for config in configs]
    samples = {
        metric: held_out(scores, [ranking.sample(config, metric) for config in configs])
        for metric in _metrics(ranking)
    }
    return {metric: sample for metric, sample in samples.items() if sample}


def _choose(ranking: Ranking, config: str, fair: dict[str, Sample]) -> Choice:
    row = ranking.configs.loc[config]
    metrics = {
        metric: estimate(sample).widened(estimate(fair[metric]) if metric in fair else None)
        for metric in _metrics(ranking)
        if (sample := ranking.sample(config, metric)).n
    }
    if "test_performance" not in metrics or "test_violation" not in metrics:
        metrics.pop("test_score", None)
    seeds, params = metrics["score"].n, ranking.params(config)
    confirmed, lost = bool(row["confirmed"]), int(row["lost"])
    return Choice(row["cell"], config, row["trial"], params, confirmed, seeds, lost, metrics)


def _notes(
    ranking: Ranking, best: Choice | None, baseline: Choice | None, lead: str | None
) -> list[str]:
    notes = [ranking.limit_note()]
    limit = ranking.objective.max_violation
    if best and limit is not None and not notes[0]:
        seeds = ranking.rows(best.config)
        usable = seeds[seeds["usable"]].reindex(columns=["violation_upper", "test_violation"])
        upper, test = usable.mean()
        if upper > limit:
            notes.append(
                f"The best configuration's violation is within {limit:g}, but its "
                f"{ranking.objective.confidence:.0%} upper bound, {upper:.4f}, is not."
            )
        if test > limit:
            notes.append(f"On test data its violation, {test:.4f}, is above {limit:g}.")
    notes.append(lead)
    if best and baseline and "enforced_h_beta" in baseline.metrics and not baseline.lost:
        enforced = (baseline.metrics[f"enforced_{name}"].mean for name in _MEASURES)
        if (score := ranking.objective.score(*enforced)) > best.metrics["score"].mean:
            notes.append(
                f"Decoding alone may be the answer: the baseline, enforced, scores {score:.4f} on "
                f"validation data, against the best's {best.metrics['score'].mean:.4f}. To use "
                f"it, run `export --trial {baseline.trial}` and then `predict --enforce`."
            )
    if best and best.seeds == 1 and len(ranking.ranked) > 1 and not lead:
        notes.append(
            f"The best of {len(ranking.ranked)} configurations on one seed is an overestimate. "
            "`confirm` in the sweep file reruns the leaders on fresh seeds."
        )
    if best and best.seeds > 1 and not ranking.sample(best.config, "score").by_seed:
        notes.append(
            "The table gives only means and deviations, so nothing is paired by seed, and the "
            "intervals make no allowance for the best having been chosen from these same figures."
        )
    if best and not baseline:
        notes.append(
            "No baseline (loss `none`) completed, so the gain from constraints is unknown."
        )
    chosen = {choice.config: choice for choice in (best, baseline) if choice}
    notes += [
        f"The {'baseline' if choice.cell == BASELINE else 'best'} diverged or collapsed on "
        f"{choice.lost} of {choice.seeds} seeds, which counts as 0 in its score."
        for choice in chosen.values()
        if choice.lost
    ]
    return [note for note in (*notes, ranking.left_out_note()) if note]

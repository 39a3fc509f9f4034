"""Choosing among training with constraints, enforcing them, both and neither, and saying so."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from tune_constraints.analysis.reading._complete import with_scores
from tune_constraints.analysis.statistics._choice import (
    Choice,
    choose,
    leave_one_seed_out_metrics,
    row_of,
)
from tune_constraints.analysis.statistics._intervals import TOO_CLOSE, Estimate, Sample, difference
from tune_constraints.analysis.statistics._notes import Folders
from tune_constraints.analysis.statistics._ranking import Ranking
from tune_constraints.core import Objective
from tune_constraints.core._ranking import Standing
from tune_constraints.core._records import BASELINE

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
    winners = {}
    for approach, trials in pools.items():
        ended = ["completed"] if approach in ENFORCED else ["completed", "diverged"]
        if trials["status"].isin(ended).any():
            of_approach = Ranking(ranking.task, trials, ranking.objective, ranking.context)
            winners[approach] = _candidate(of_approach, approach)
    return winners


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
    config, fair = ranking.winner.config, leave_one_seed_out_metrics(ranking)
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
    within = {key: candidate for key, candidate in usable.items() if candidate.standing.meets_limit}
    if not within:
        return max(usable, key=lambda approach: usable[approach].standing.merit)

    def beats(rival: Approach, approach: Approach) -> bool:
        gain = margin(within[rival], within[approach])
        if APPROACHES.index(rival) < APPROACHES.index(approach):
            return gain.mean >= 0
        return gain.mean > 0 and is_clear(gain)

    return next(key for key in within if not any(beats(rival, key) for rival in within))


_FAR_BELOW = 0.8
"""A model that keeps less than this share of the baseline's performance draws a warning."""

_NAMES: dict[Approach, str] = {
    "neither": "the baseline",
    "enforce": "the enforced baseline",
    "train": "constrained training",
    "both": "constrained training with enforcement",
}


def advice_sentences(
    advice: Approach,
    approaches: Mapping[Approach, Choice | None],
    margins: Mapping[Approach, Estimate],
    objective: Objective,
    *,
    meets_limit: bool,
) -> list[str]:
    """The clause that says what to do, then sentences that weigh it against the others."""
    choices = {approach: choice for approach, choice in approaches.items() if choice}
    advised = choices[advice]
    lost = any(choice.lost for choice in choices.values())
    figure = "H-beta" if objective.max_violation is None and not lost else "score"
    measured = (
        f"On validation data its {figure} is {advised.metrics['score'].mean:.3f}, with "
        f"{_figures(advised, '', objective)}"
    )
    if "test_score" in advised.metrics:
        measured += f"; on test data it has {_figures(advised, 'test_', objective)}"
    sentences = [_what_to_do(advice, advised.cell, meets_limit), f"{measured}."]
    for approach, gap in margins.items():
        other = choices[approach]
        call = _call(gap, simpler=APPROACHES.index(advice) < APPROACHES.index(approach))
        if not meets_limit:
            call = "and it too misses the limit"
        elif not objective.qualifies(_limited_rate(other, objective)):
            call = "and it misses the limit"
        sentences.append(
            f"Against {_NAMES[approach]} ({other.metrics['score'].mean:.3f}) the difference is "
            f"{gap.mean:+.3f} ({_certainty(gap)}), {call}."
        )
    if unusable := [_NAMES[key] for key in approaches if key not in choices]:
        sentences.append(f"No usable trial: {'; '.join(unusable)}.")
    if missing := [_NAMES[key] for key in APPROACHES if key not in approaches]:
        sentences.append(f"Not measured: {'; '.join(missing)}.")
    return sentences


def _what_to_do(advice: Approach, cell: str, meets_limit: bool) -> str:
    model = cell if advice in ("train", "both") else "the unconstrained baseline"
    how = {
        "neither": "neither train with constraints nor enforce them",
        "enforce": "enforce the rules at prediction, and do not train with them",
        "train": "train with constraints, and predict without enforcing them",
        "both": "train with constraints, and also enforce them at prediction",
    }[advice]
    return f"use {model}: {how}." if meets_limit else f"{model} comes closest: {how}."


def _figures(choice: Choice, split: str, objective: Objective) -> str:
    name = objective.shown_as if split + objective.shown_as in choice.metrics else "performance"
    performance, violation = (choice.metrics[split + m].mean for m in (name, "violation"))
    return f"{name} {performance:.3f} and violation {violation:.3f}"


def _certainty(gap: Estimate) -> str:
    if gap.has_interval:
        return f"95% interval {gap.low:+.3f} to {gap.high:+.3f}, {gap.n} seeds"
    return "on one seed, and so of unknown certainty"


def _call(gap: Estimate, simpler: bool) -> str:
    """How to read the advised approach's margin over another. `simpler` if it is the simpler."""
    if is_clear(gap):
        return "a gain" if gap.mean > 0 else "a loss"
    if simpler:
        return f"which is {TOO_CLOSE}, so the simpler is advised"
    return f"which is {TOO_CLOSE}, but that is clearly beaten by another"


def warnings_of(
    advised: Choice, best: Choice, baseline: Choice | None, objective: Objective
) -> list[str]:
    """Why the advised model is of no use; and the best too, since `export` takes it by default."""
    subjects = {"the advised model": advised}
    if best.config != advised.config:
        subjects[f"the ranking's best, {best.cell},"] = best
    untrained = best.metrics.get("untrained_performance")
    untrained_h_beta = best.metrics.get("untrained_h_beta")
    warnings = []
    for subject, choice in subjects.items():
        performance = choice.metrics["performance"].mean
        start = f"Warning: {subject} has a performance of {performance:.3f}"
        if baseline and performance < _FAR_BELOW * baseline.metrics["performance"].mean:
            remedy = "a lower beta" if objective.max_violation is None else "a higher max_violation"
            warnings.append(
                f"{start}, far below the baseline's {baseline.metrics['performance'].mean:.3f}. "
                f"It may be useless: check that the rules hold in your labels, or try {remedy}."
            )
        if untrained and performance <= untrained.mean:
            warnings.append(f"{start}, no better than the untrained model's {untrained.mean:.3f}.")
        elif untrained_h_beta and objective.max_violation is None:
            h_beta = choice.metrics["h_beta"].mean
            if h_beta <= untrained_h_beta.mean:
                warnings.append(
                    f"Warning: {subject} has an H-beta of {h_beta:.3f}, no better than the "
                    f"untrained model's {untrained_h_beta.mean:.3f}."
                )
    return warnings


def _limited_rate(choice: Choice, objective: Objective) -> float:
    """The figure that `max_violation` limits: the violation, or its upper bound."""
    bounded = objective.use_bound and "violation_upper" in choice.metrics
    return choice.metrics["violation_upper" if bounded else "violation"].mean


_PROGRAM = "tune-constraints"
_PLACEHOLDER = "YOUR_INPUTS"
_ROW_CHOICES = ("path", "limit", "fraction", "seed")
"""The keys of a data source that say which rows to take, and not how to read them."""


def use_commands(ranking: Ranking, choice: Choice, enforce: bool, folders: Folders) -> list[str]:
    """`export`, `predict` and `report`; none if the choice comes from a table.

    The trial is always named: `export` would otherwise choose without enforcement, from the whole
    of one sweep and by that sweep's objective.
    """
    folder = folders.get(row_of(ranking, choice)["sweep"])
    if folder is None:
        return []
    manifest = folder.manifest()
    name = "-".join(folder.path.relative_to(folder.source.parent).parts)
    model = _unused(f"model-{name}-{choice.trial}")
    export = [_PROGRAM, "export", str(folder.path), "--trial", choice.trial, "-o", model]
    predict = [_PROGRAM, "predict", model, _example_inputs(manifest.spec["task"])]
    if enforce:
        predict.append("--enforce")
    paths = dict.fromkeys(str(each.source) for each in folders.values())
    report = [_PROGRAM, "report", *paths]
    if any(str(each.manifest().objective) != str(ranking.objective) for each in folders.values()):
        report += ["--beta", repr(float(ranking.objective.beta)).removesuffix(".0")]
    return [shlex.join(words) for words in (export, predict, report)]


def _unused(name: str) -> str:
    """A name that is free in the current folder, since `export` overwrites nothing."""
    if not Path(name).exists():
        return name
    return next(f"{name}-{n}" for n in count(2) if not Path(f"{name}-{n}").exists())


def _example_inputs(task: dict[str, Any]) -> str:
    """A held-out file of the sweep that `predict` reads as it is, or else a placeholder."""
    data = task.get("data")
    if not isinstance(data, dict):
        return _PLACEHOLDER
    for split in ("test", "validation"):
        match data.get(split):
            case [{"path": str(path)} as source, *_]:
                needs_options = any(v for key, v in source.items() if key not in _ROW_CHOICES)
                if not needs_options and os.path.isfile(path):  # noqa: PTH113 (never raises)
                    return path
    return _PLACEHOLDER

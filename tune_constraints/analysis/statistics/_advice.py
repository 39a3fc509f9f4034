"""The advice in words, and the warnings that a model is of no use."""

from collections.abc import Mapping

from tune_constraints.analysis.statistics._approaches import APPROACHES, Approach, is_clear
from tune_constraints.analysis.statistics._choice import Choice
from tune_constraints.analysis.statistics._intervals import TOO_CLOSE, Estimate
from tune_constraints.core import Objective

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
            own = choice.metrics["h_beta"].mean
            if own <= untrained_h_beta.mean:
                warnings.append(
                    f"Warning: {subject} has an H-beta of {own:.3f}, no better than the untrained "
                    f"model's {untrained_h_beta.mean:.3f}."
                )
    return warnings


def _limited_rate(choice: Choice, objective: Objective) -> float:
    """The figure that `max_violation` limits: the violation, or its upper bound."""
    bounded = objective.use_bound and "violation_upper" in choice.metrics
    return choice.metrics["violation_upper" if bounded else "violation"].mean

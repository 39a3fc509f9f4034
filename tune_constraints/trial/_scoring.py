"""From an evaluation's metrics to the columns that `results` has."""

from collections.abc import Mapping, Sequence

from tune_constraints.core import Objective, h_beta
from tune_constraints.core._records import Measured, Metrics
from tune_constraints.training import Split


def with_scores(metrics: Metrics, objective: Objective) -> Metrics:
    """Add `h_beta`, `score` and `violation_upper`, which are None if no constraint applies."""
    measured = Measured.of(metrics)
    scores: Metrics = dict.fromkeys(["h_beta", "score", "violation_upper"])
    if measured.items:
        scores["h_beta"] = h_beta(measured.performance, 1 - measured.violation, objective.beta)
        scores["score"] = objective.score(*measured)
        scores["violation_upper"] = objective.violation_bound(measured.violation, measured.items)
    first: Metrics = {"performance": measured.performance, "violation": measured.violation}
    return first | scores | metrics | {"objective_beta": objective.beta}


def with_held_out_groups(split: Split, applies: Mapping[str, Sequence[str]], prefix: str) -> Split:
    """Unless it names its own, give the split the groups that the sweep's held-out data had."""
    held_out = applies.get(f"{prefix}test", applies.get(f"{prefix}validation"))
    if split.groups is None and held_out is not None:
        split.groups = tuple(held_out)
    return split

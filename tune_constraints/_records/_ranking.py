"""The rule of `_standings`, applied to trial records."""

from collections.abc import Iterable
from dataclasses import dataclass

from tune_constraints._records._record import TrialRecord
from tune_constraints._records._standings import Outcome, standings, unconfirmed_leader
from tune_constraints._records._values import Measured, Metrics
from tune_constraints.core import Objective


def score_of(metrics: Metrics, objective: Objective) -> float:
    """The score of one epoch's validation metrics."""
    return objective.score(*Measured.of(metrics))


def is_ranked(record: TrialRecord) -> bool:
    """Whether the trial completed without collapsing, and so may be chosen."""
    return record.status == "completed" and not record.validation["collapsed"]


@dataclass(frozen=True)
class Ranked:
    """A configuration's `Standing`, with the record of its best trial.

    Attributes:
        awaits_confirming: Whether it is the `unconfirmed_leader`.
    """

    score: float
    violation: float
    best: TrialRecord
    confirmed: bool
    meets_limit: bool
    awaits_confirming: bool


def rank(records: Iterable[TrialRecord], objective: Objective) -> list[Ranked]:
    """The configurations that have a usable trial, from best to worst on validation data."""
    ended = [record for record in records if record.status in ("completed", "diverged")]
    outcomes = [_outcome(record, objective) for record in ended]
    order = standings(outcomes, objective)
    leader = unconfirmed_leader(outcomes, order, objective)
    return [
        Ranked(s.score, s.violation, ended[s.best], s.confirmed, s.meets_limit, s is leader)
        for s in order
        if s.usable
    ]


def _outcome(record: TrialRecord, objective: Objective) -> Outcome:
    confirms = record.stage == "confirm"
    if not is_ranked(record):
        return Outcome(record.config, confirms, usable=False)
    measured = Measured.of(record.validation)
    score = objective.score(*measured)
    return Outcome(record.config, confirms, True, score, measured.violation, measured.items)

"""Which of a sweep's trials to export."""

import logging

from tune_constraints._records import TrialRecord, is_ranked, rank, score_of
from tune_constraints._store import (
    ConfirmAdvice,
    SweepFolder,
    choose_folder,
    lead_text,
    named_trial,
)
from tune_constraints.core import Objective, SweepError

__all__ = ["choose_folder", "choose_trial"]

logger = logging.getLogger(__name__)


def choose_trial(
    folder: SweepFolder, trial: str | int | None, beta: float | None
) -> tuple[TrialRecord, Objective]:
    """The named trial or else the best, and the objective by which it is judged."""
    objective = folder.manifest().objective
    if beta is not None:
        objective = objective.at_beta(beta)
    if trial is not None:
        return named_trial(folder, trial), objective
    records = folder.trials()
    _warn_of_unconfirmed_leader(folder, records, objective)
    return _best(records, objective), objective


def _warn_of_unconfirmed_leader(
    folder: SweepFolder, records: list[TrialRecord], objective: Objective
) -> None:
    for place, entry in enumerate(rank(records, objective)):
        if entry.awaits_confirming:
            leader = entry.best
            text = lead_text(str(leader.cell), leader.trial, entry.score, objective, place == 0)
            logger.warning("%s %s", text, ConfirmAdvice(folder).how(leader.config, objective))


def _best(records: list[TrialRecord], objective: Objective) -> TrialRecord:
    ranking = rank(records, objective)
    if not ranking:
        collapsed = next((record.trial for record in records if record.status == "completed"), None)
        message = "the sweep has no completed, uncollapsed trial."
        if collapsed:
            message += f" Train for longer, or export a collapsed one with --trial {collapsed}."
        raise SweepError(message)
    first = ranking[0]
    if not first.meets_limit:
        bound = " with its upper bound" if objective.use_bound else ""
        subject = "no trial meets"
        # Under `max_violation`, the trials that meet it are those that score 0.5 or more.
        if any(is_ranked(r) and score_of(r.validation, objective) >= 0.5 for r in records):
            subject = "over its seeds, no configuration meets"
        raise SweepError(
            f"{subject} objective.max_violation = {objective.max_violation:g}{bound}. The nearest "
            f"is {first.best.trial}, whose configuration has violation {first.violation:.4f}; to "
            f"export it anyway, add --trial {first.best.trial}."
        )
    return first.best

"""Raising `train.epochs` of a sweep that has results: which trials go on, or why none can."""

import logging
from collections import Counter
from collections.abc import Sequence

from tune_constraints._planning import Plan, Space
from tune_constraints._records import TrialRecord, is_complete
from tune_constraints._search._pruning import Pruner
from tune_constraints._search._withdrawn import why_withdrawn
from tune_constraints._store import CheckpointStore, Ledger, Manifest, needed_state

logger = logging.getLogger(__name__)


def is_lengthened(old: Manifest, plan: Plan) -> bool:
    return plan.spec.train.epochs > old.epochs


def unless_only_longer(
    found: list[str], old: Manifest, plan: Plan, records: Sequence[TrialRecord]
) -> list[str]:
    """The changes `found`; none if the one change is to more epochs, and trials can go on."""
    if len(found) != 1 or not is_lengthened(old, plan):
        return found
    for record in records:
        if not record.history:
            continue
        if old.accepted_since(record):
            reason: str | None = f"trial {record.trial} ran before a change that was accepted"
        else:
            reason = plan.recipe.why_length_matters(record.params)
        if reason:
            return [f"{found[0]}, and going on would not equal a fresh run, because {reason}"]
    return []


def reopen_cut_short(
    plan: Plan, space: Space, manifest: Manifest, ledger: Ledger, store: CheckpointStore
) -> None:
    """Reopen the trials that completed only because `train.epochs` was lower.

    One that ASHA would have stopped there in a longer sweep is pruned instead, as is one whose
    configuration has left the space. A call after a kill does what was left.
    """
    records = list(ledger.trials.values())
    cut_short = {record.trial for record in records if _was_cut_short(record, manifest, plan)}
    if not cut_short:
        return
    pruner, stored = Pruner(plan.spec), set(store.names())
    counts: Counter[str] = Counter()
    for record in records:
        lags = pruner.replay(record)
        if record.trial not in cut_short:
            continue
        if lags or why_withdrawn(record, space):
            counts["pruned"] += 1
            ledger.reopen(record.trial, "pruned")
        elif record.rescored:  # Its earlier epochs have the figures of another metric.
            counts["repeated"] += 1
            ledger.retry(record.trial)
        else:
            counts["continued" if needed_state(record) in stored else "repeated"] += 1
            ledger.reopen(record.trial, "unfinished")
    logger.info(
        "Of the completed trials, %d go on from their last epoch to epoch %d, %d train again from "
        "the start as their state was not kept, and %d are pruned",
        counts["continued"],
        plan.spec.train.epochs,
        counts["repeated"],
        counts["pruned"],
    )


def _was_cut_short(record: TrialRecord, manifest: Manifest, plan: Plan) -> bool:
    if record.status != "completed" or record.epochs >= manifest.epochs:
        return False
    if record.epochs != manifest.provenance_of(record).epochs or manifest.accepted_since(record):
        return False
    options = plan.recipe.train_options(record.params)
    return not is_complete(record.history, options, plan.spec.objective)

"""Raising `train.epochs` of a sweep that has results: which trials go on, or why none can."""

import logging
from collections import Counter

from tune_constraints._planning import Change, Plan, Space
from tune_constraints._records import TrialRecord, is_complete
from tune_constraints._search._pruning import Pruner
from tune_constraints._search._withdrawn import why_withdrawn
from tune_constraints._store import Carried, Ledger, Manifest, Setup

logger = logging.getLogger(__name__)


def unless_only_longer(found: list[Change], setup: Setup, plan: Plan) -> list[Change]:
    """The changes `found`; none if the one change is to more epochs, and trials can go on."""
    if [change.key for change in found] != ["train.epochs"]:
        return found
    if plan.spec.train.epochs < setup.manifest.epochs:
        return found
    for record in setup.records:
        if record.history and (reason := plan.recipe.why_length_matters(record.params)):
            text = f"{found[0].text}, and going on would not equal a fresh run, because {reason}"
            return [found[0]._replace(text=text)]
    return []


def carry_from_shorter_run(plan: Plan, space: Space, manifest: Manifest, ledger: Ledger) -> None:
    """Give a set-up with more epochs than its parent the parent's trials that it lacks.

    One that ASHA would have stopped at the parent's end is pruned. One whose configuration has left
    the space is left behind, until it returns.
    """
    began = next(each for each in manifest.history if each.setup == manifest.setup)
    if manifest.parent is None or began.rescored:
        return
    own = {(r.config, r.seed) for r in ledger.trials.values() if not r.left_behind}
    shorter = list(ledger.setups[manifest.parent].values())
    if own >= {(record.config, record.seed) for record in shorter}:
        return
    pruner, counts = Pruner(plan.spec), Counter[Carried]()
    with ledger.together():
        for record in shorter:
            lags = pruner.replay(record)
            if (record.config, record.seed) in own:
                continue
            origin = _before_left_behind(record, manifest, ledger)
            becomes = _fate(origin, plan, space, manifest, lags)
            if becomes != "left_behind" or record.trial not in ledger.trials:
                ledger.carry(origin, becomes)
                counts[becomes] += origin.status == "completed"
    if counts.total() > counts["unchanged"]:
        logger.info(
            "Of the completed trials, %d go on to epoch %d, ASHA stops %d, and %d have left the "
            "space. Their shorter runs are kept, as set-up %d",
            counts["unfinished"] + counts["afresh"],
            manifest.epochs,
            counts["pruned"],
            counts["left_behind"],
            manifest.parent,
        )


def _before_left_behind(record: TrialRecord, manifest: Manifest, ledger: Ledger) -> TrialRecord:
    while record.left_behind and (parent := manifest.of_setup(record.setup).parent):
        record = ledger.setups[parent][record.trial]
    return record


def _fate(record: TrialRecord, plan: Plan, space: Space, manifest: Manifest, lags: bool) -> Carried:
    if record.finished and not _was_cut_short(record, plan, manifest):
        return "unchanged"
    if why_withdrawn(record, space) and not record.cell.is_baseline:  # The verdict needs those.
        return "left_behind"
    if record.finished and lags:
        return "pruned"
    # Otherwise its earlier epochs would have the figures of other code.
    return "afresh" if record.rescored or manifest.accepted_since(record) else "unfinished"


def _was_cut_short(record: TrialRecord, plan: Plan, manifest: Manifest) -> bool:
    if record.status != "completed" or record.epochs != manifest.provenance_of(record).epochs:
        return False
    options = plan.recipe.train_options(record.params)
    return not is_complete(record.history, options, plan.spec.objective)

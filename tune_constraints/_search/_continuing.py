"""Whether a folder's sweep may be continued under a plan, and what changes if it is."""

import logging
from collections.abc import Callable, Iterable, Sequence

from tune_constraints._planning import (
    MEASURING,
    Loaded,
    Plan,
    changed_settings,
    changes,
    corrections_lacking,
    new_manifest,
    refuse_changes,
    refuse_other_storage,
    with_history,
)
from tune_constraints._records import TrialRecord
from tune_constraints._search._lengthening import unless_only_longer
from tune_constraints._store import (
    CheckpointStore,
    Ledger,
    Manifest,
    SweepFolder,
    delete_all,
)
from tune_constraints.core import SweepError

logger = logging.getLogger(__name__)


def check_resumable(
    plan: Plan,
    folder: SweepFolder,
    records: Sequence[TrialRecord],
    accept_changes: bool = False,
    rescore: bool = False,
) -> bool:
    """Refuse the changes that show without the data. Returns whether the folder has results."""
    if not folder.exists() or not _has_results(records):
        return False
    manifest = folder.manifest()
    refuse_other_storage(manifest, plan.spec.storage, folder.path)
    if rescore:
        found = changed_settings(manifest, plan, besides=MEASURING)
    else:
        found = unless_only_longer(changed_settings(manifest, plan), manifest, plan, records)
    if not accept_changes:
        refuse_changes(found, folder.path)
    return True


def continued_manifest(
    plan: Plan,
    loaded: Loaded,
    folder: SweepFolder,
    records: Sequence[TrialRecord],
    *,
    accept_changes: bool,
    adds_trials: Callable[[], bool] = lambda: True,
    reopens_trials: bool = False,
) -> tuple[Manifest, list[str]]:
    """The manifest that continues the folder's, and the changes that had to be accepted for it.

    Args:
        reopens_trials: Whether the caller will let completed trials go on for more epochs.
    """
    old = folder.manifest()
    refuse_other_storage(old, plan.spec.storage, folder.path)
    manifest = new_manifest(plan, loaded, old)
    found = changes(old, manifest, plan)
    lacking = corrections_lacking(old, records, plan, loaded)
    if lacking and not found and not adds_trials():
        # No new trial will be ranked with the old ones, so a warning is enough.
        logger.warning("%s: %s", folder.path, "; ".join(lacking))
        manifest.corrections, manifest.comparable = old.corrections, old.comparable
    else:
        found += lacking
    if reopens_trials:
        found = unless_only_longer(found, old, plan, records)
    if not accept_changes:
        refuse_changes(found, folder.path)
    if found and old.untrained:
        manifest.untrained = plan.untrained_metrics(loaded.data)
    manifest = with_history(manifest, old, found)
    if len(manifest.earlier) > len(old.earlier):
        for note in manifest.notes_since(old):
            logger.warning("%s", note)
    return manifest, found


def forget_training_states(ledger: Ledger, store: CheckpointStore) -> None:
    """After a change, no trial goes on from an epoch or a first stage that was trained before."""
    for record in ledger.trials.values():
        if record.history and not record.finished:
            ledger.retry(record.trial)
    try:
        delete_all(store)
    except OSError as error:
        raise SweepError(f"cannot delete old checkpoints in {store.location}: {error}") from error


def _has_results(records: Iterable[TrialRecord]) -> bool:
    """Whether some trial ended well, or has trained while none has gone wrong."""
    statuses = {record.status for record in records if record.finished or record.history}
    return bool(statuses & {"completed", "pruned"}) or statuses == {"unfinished"}

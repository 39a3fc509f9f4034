"""Opening a folder for a sweep: starting it, or checking that it may be continued."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tune_constraints._planning import (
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
from tune_constraints._search._confirm import confirm_trials
from tune_constraints._search._search import Search
from tune_constraints._store import (
    CheckpointStore,
    Ledger,
    Manifest,
    SweepFolder,
    delete_all,
    delete_spare,
)
from tune_constraints.core import InputError, LoadContext, SweepError

logger = logging.getLogger(__name__)


def open_sweep(
    plan: Plan,
    folder: SweepFolder,
    ledger: Ledger,
    context: LoadContext,
    retry_failed: bool,
    accept_changes: bool = False,
) -> tuple[Loaded, Search, CheckpointStore]:
    """Load the data, bring the manifest up to date, and rebuild the search from the ledger.

    A folder with nothing to compare with accepts any change, which may be the cure for its failed
    trials, and then starts afresh.
    """
    old = folder.manifest() if folder.exists() else None
    records = list(ledger.trials.values())
    binding = check_resumable(plan, folder, records, accept_changes)
    loaded = plan.load(context)
    ledger.check_in_place()
    accepted: list[str] = []
    if binding:
        manifest, accepted = continued_manifest(
            plan,
            loaded,
            folder,
            records,
            accept_changes=accept_changes,
            adds_trials=lambda: _has_work(plan, loaded, records, retry_failed),
        )
    else:
        manifest = _unbound_manifest(plan, loaded, folder, ledger, old)
    store = _reach(folder, manifest)
    ledger.provenance = len(manifest.earlier)
    if accepted:
        forget_training_states(ledger, store)
    records = list(ledger.trials.values())
    for record in records if retry_failed else ():
        if record.status == "failed":
            ledger.retry(record.trial)
    search = Search(plan.spec, loaded.space, records)
    folder.write_manifest(manifest.model_copy(update={"planned": search.planned}))
    if records:
        finished = sum(record.finished for record in records)
        logger.info("Resuming %s: %d trials are already finished", folder.path, finished)
    _tidy(store, ledger)
    return loaded, search, store


def check_resumable(
    plan: Plan, folder: SweepFolder, records: Iterable[TrialRecord], accept_changes: bool = False
) -> Manifest | None:
    """Refuse the changes that show without the data. Returns the manifest if it binds the plan."""
    if not folder.exists() or not _has_results(records):
        return None
    manifest = folder.manifest()
    refuse_other_storage(manifest, plan.spec.storage, folder.path)
    if not accept_changes:
        refuse_changes(changed_settings(manifest, plan), folder.path)
    return manifest


def continued_manifest(
    plan: Plan,
    loaded: Loaded,
    folder: SweepFolder,
    records: Sequence[TrialRecord],
    *,
    accept_changes: bool,
    adds_trials: Callable[[], bool] = lambda: True,
) -> tuple[Manifest, list[str]]:
    """The manifest that continues the folder's, and the changes that had to be accepted for it."""
    old = folder.manifest()
    refuse_other_storage(old, plan.spec.storage, folder.path)
    manifest = new_manifest(plan, loaded, old)
    found = changes(old, manifest, plan)
    lacking = corrections_lacking(old, records, plan, loaded)
    if lacking and not found and not adds_trials():
        # Nothing is pooled, so the question waits for a run that extends the sweep.
        logger.warning("%s: %s", folder.path, "; ".join(lacking))
        manifest.corrections, manifest.comparable = old.corrections, old.comparable
    else:
        found += lacking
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


def sweep_folder(plan: Plan, out: str | os.PathLike[str] | None) -> SweepFolder:
    return SweepFolder(Path("sweeps", plan.name) if out is None else out)


def close_sweep(folder: SweepFolder, ledger: Ledger, store: CheckpointStore, planned: int) -> None:
    """Mark the sweep finished. `planned` is less than was asked if the space ran out."""
    ledger.check_in_place()
    _tidy(store, ledger)
    update = {"planned": planned, "finished": True}
    folder.write_manifest(folder.manifest().model_copy(update=update))


def _has_results(records: Iterable[TrialRecord]) -> bool:
    """Whether some trial ended well, or has trained while none has gone wrong."""
    statuses = {record.status for record in records if record.finished or record.history}
    return bool(statuses & {"completed", "pruned"}) or statuses == {"unfinished"}


def _has_work(
    plan: Plan, loaded: Loaded, records: Sequence[TrialRecord], retry_failed: bool
) -> bool:
    if any(not r.finished or (retry_failed and r.status == "failed") for r in records):
        return True
    searched = Search(plan.spec, loaded.space, records).exhausted
    return not searched or bool(confirm_trials(plan.spec, records))


def _unbound_manifest(
    plan: Plan, loaded: Loaded, folder: SweepFolder, ledger: Ledger, old: Manifest | None
) -> Manifest:
    """The manifest of a folder without results. If the sweep has changed, its ledger is emptied."""
    manifest = new_manifest(plan, loaded, None)
    if old is None:
        return manifest
    if (
        all(old.spec[key] == manifest.spec[key] for key in ("space", "storage"))
        and not changes(old, manifest, plan)
        and not corrections_lacking(old, ledger.trials.values(), plan, loaded)
    ):
        manifest.id = old.id
        return with_history(manifest, old, ()) if ledger.trials else manifest
    if ledger.trials:
        with suppress(OSError, ValueError):  # The change may be to storage that never worked.
            delete_all(folder.checkpoints(old))
        logger.info(
            "The sweep has changed, and starts afresh. Its old ledger is %s", ledger.restart()
        )
    return manifest


def _tidy(store: CheckpointStore, ledger: Ledger) -> None:
    with suppress(OSError):  # The next run tries again.
        delete_spare(store, ledger.trials.values())


def _reach(folder: SweepFolder, manifest: Manifest) -> CheckpointStore:
    store = folder.claimed_checkpoints(manifest)
    try:
        store.write("driver.mark", b"")
        store.delete("driver.mark")
    except (OSError, ValueError) as error:
        kind = InputError if manifest.spec["storage"] else SweepError
        raise kind(f"storage: cannot write to {store.location}: {error}") from None
    return store

"""Opening a folder for a run of its sweep, and closing it afterwards."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tune_constraints._planning import (
    Loaded,
    Plan,
    changes,
    corrections_lacking,
    new_manifest,
    with_history,
)
from tune_constraints._records import TrialRecord
from tune_constraints._search._confirm import confirm_trials
from tune_constraints._search._continuing import (
    check_resumable,
    continued_manifest,
    forget_training_states,
)
from tune_constraints._search._lengthening import reopen_cut_short
from tune_constraints._search._rescoring import rescored_manifest
from tune_constraints._search._search import Search
from tune_constraints._search._withdrawn import end_withdrawn, why_withdrawn
from tune_constraints._store import (
    CheckpointStore,
    ItemFiles,
    Ledger,
    Manifest,
    SweepFolder,
    check_storage,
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
    rescore: bool = False,
) -> tuple[Loaded, Search, CheckpointStore]:
    """Load the data, bring the manifest up to date, and rebuild the search from the ledger.

    A folder without results accepts any change, which may be the cure for its failed
    trials, and then starts afresh.
    """
    old = folder.manifest() if folder.exists() else None
    records = list(ledger.trials.values())
    has_results = check_resumable(plan, folder, records, accept_changes, rescore)
    loaded = plan.load(context)
    ledger.check_in_place()
    accepted: list[str] = []
    if has_results and rescore:
        manifest = rescored_manifest(plan, loaded, folder, ledger, context, accept_changes)
    elif has_results:
        manifest, accepted = continued_manifest(
            plan,
            loaded,
            folder,
            records,
            accept_changes=accept_changes,
            adds_trials=lambda: _has_work(plan, loaded, records, retry_failed),
            reopens_trials=True,
        )
    else:
        manifest = _manifest_without_results(plan, loaded, folder, ledger, old)
    store = _checked_store(folder, manifest, has_worked=bool(ledger.trials))
    ledger.provenance = len(manifest.earlier)
    if accepted:
        forget_training_states(ledger, store)
    if old and manifest.epochs != old.epochs:
        folder.write_manifest(manifest)  # Before the events that only make sense with it.
    reopen_cut_short(plan, loaded.space, manifest, ledger, store)
    records = list(ledger.trials.values())
    if retry_failed:
        for record in records:
            if record.status == "failed" and not why_withdrawn(record, loaded.space):
                ledger.retry(record.trial)
    end_withdrawn(ledger, loaded.space)
    search = Search(plan.spec, loaded.space, records)
    folder.write_manifest(manifest.model_copy(update={"planned": search.planned}))
    ItemFiles(folder.path).write_texts(manifest, loaded.data.held_out_texts())
    if records:
        finished = sum(record.finished for record in records)
        logger.info("Resuming %s: %d trials are already finished", folder.path, finished)
    _delete_spare_if_possible(store, ledger)
    return loaded, search, store


def sweep_folder(plan: Plan, out: str | os.PathLike[str] | None) -> SweepFolder:
    return SweepFolder(Path("sweeps", plan.name) if out is None else out)


def close_sweep(folder: SweepFolder, ledger: Ledger, store: CheckpointStore, planned: int) -> None:
    """Mark the sweep finished. `planned` is less than was asked if the space ran out."""
    ledger.check_in_place()
    _delete_spare_if_possible(store, ledger)
    update = {"planned": planned, "finished": True}
    folder.write_manifest(folder.manifest().model_copy(update=update))


def _has_work(
    plan: Plan, loaded: Loaded, records: Sequence[TrialRecord], retry_failed: bool
) -> bool:
    if any(not r.finished or (retry_failed and r.status == "failed") for r in records):
        return True
    searched = Search(plan.spec, loaded.space, records).exhausted
    return not searched or bool(confirm_trials(plan.spec, records))


def _manifest_without_results(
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


def _delete_spare_if_possible(store: CheckpointStore, ledger: Ledger) -> None:
    with suppress(OSError):  # The next run tries again.
        delete_spare(store, ledger.trials.values())


def _checked_store(folder: SweepFolder, manifest: Manifest, has_worked: bool) -> CheckpointStore:
    store = folder.claimed_checkpoints(manifest)
    store.has_worked = has_worked
    try:
        check_storage(store)
    except OSError as error:
        kind = InputError if manifest.spec["storage"] else SweepError
        raise kind(f"storage: {error}") from None
    return store

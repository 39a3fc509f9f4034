"""Deleting the checkpoints that can no longer be needed."""

import re
from collections.abc import Iterable
from pathlib import Path

from tune_constraints._files import is_being_written
from tune_constraints._records import TrialRecord
from tune_constraints._store._checkpoints import (
    CheckpointStore,
    epoch_checkpoint,
    model_checkpoint,
)
from tune_constraints._store._final_states import final_state


def delete_epochs(store: CheckpointStore, record: TrialRecord) -> None:
    """Delete the training states of a trial that has just ended, but for its `final_state`."""
    for epoch in range(max(1, record.epochs - 1), record.epochs + 1):
        name = epoch_checkpoint(record.config, record.seed, epoch)
        if name != final_state(record):
            store.discard(name)


def delete_spare(store: CheckpointStore, records: Iterable[TrialRecord]) -> None:
    """Delete every trial's training state but the last recorded one of those that are unfinished.

    Completed trials' weights and final states stay, as do shared first stages. So do the files of
    trials that are not in `records`, which may belong to a copy of the sweep.
    """
    known, needed, outdated = set(), set(), set()
    for record in records:
        known.add(f"{record.config}-{record.seed}")
        if not record.finished or final_state(record):
            needed.add(epoch_checkpoint(record.config, record.seed, record.epochs))
        if record.status == "pruned" and store.is_claimed:  # It may have completed a shorter run.
            outdated.add(model_checkpoint(record.config, record.seed))
    for name in store.names():
        is_epoch = name.partition(".epoch")[0] in known and name.endswith(".safetensors")
        if (is_epoch and name not in needed) or name in outdated or _is_left_over(store, name):
            store.delete(name)


def delete_all(store: CheckpointStore) -> None:
    """Delete the training states and first stages of a sweep that starts afresh."""
    for name in store.names():
        if re.fullmatch(r"[0-9a-f-]+\.(epoch\d+|stage)\.safetensors", name):
            store.delete(name)


def _is_left_over(store: CheckpointStore, name: str) -> bool:
    """Whether a killed run left this file. Outside the sweep's folder it may be a live copy's."""
    if re.search(r"\.(safetensors|mark)\.\w+\.partial$", name):
        path = Path(store.location.removeprefix("file://"), name)
        return store.is_claimed or not is_being_written(path)
    return store.is_claimed and bool(re.fullmatch(r"[0-9a-f]{32}\.mark", name))

"""Deleting the checkpoints that can no longer be needed."""

import re
from collections.abc import Iterable
from pathlib import Path

from tune_constraints._files import is_being_written
from tune_constraints._records import TrialRecord
from tune_constraints._store._bundles import BUNDLE_MARK
from tune_constraints._store._checkpoints import CheckpointStore, model_checkpoint
from tune_constraints._store._training_states import needed_state


def delete_spare(store: CheckpointStore, records: Iterable[TrialRecord]) -> None:
    """Delete every trial's training state but the last recorded one of those that are unfinished.

    Completed trials' weights and final states stay, as do shared first stages. So do the files of
    trials that are not in `records`, which may belong to a copy of the sweep.
    """
    known, needed, outdated = set(), set(), set()
    for record in records:
        known.add(f"{record.config}-{record.seed}")
        needed.add(needed_state(record))
        model = model_checkpoint(record.config, record.seed)
        if record.status == "pruned":  # It may have completed a shorter run.
            outdated.add(model)
        else:
            needed.add(record.file_of(model))
    for name in store.names():
        is_epoch = name.partition(".epoch")[0] in known and name.endswith(".safetensors")
        is_model = name in outdated or (".model." in name and BUNDLE_MARK.search(name))
        is_spare = (is_epoch or (is_model and store.is_claimed)) and name not in needed
        if is_spare or _is_left_over(store, name):
            store.delete(name)


def delete_all(store: CheckpointStore) -> None:
    """Delete the training states and first stages of a sweep that starts afresh."""
    for name in store.names():
        if re.fullmatch(r"[0-9a-f-]+\.(epoch\d+|stage)\.safetensors", BUNDLE_MARK.sub("", name)):
            store.delete(name)


def _is_left_over(store: CheckpointStore, name: str) -> bool:
    """Whether a killed run left this file. Outside the sweep's folder it may be a live copy's."""
    if re.search(r"\.(safetensors|mark)\.\w+\.partial$", name):
        path = Path(store.location.removeprefix("file://"), name)
        return store.is_claimed or not is_being_written(path)
    return store.is_claimed and bool(re.fullmatch(r"[0-9a-f]{32}\.mark", name))

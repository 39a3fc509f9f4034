"""Deleting the checkpoints that can no longer be needed."""

import re
from collections.abc import Iterable
from pathlib import Path

from tune_constraints._files import is_being_written
from tune_constraints._records import TrialRecord
from tune_constraints._store._checkpoints import CheckpointStore, weights_of
from tune_constraints._store._training_states import needed_state


def delete_spare(store: CheckpointStore, records: Iterable[TrialRecord]) -> None:
    """Delete every trial's training state but the last recorded one of those that are unfinished.

    Completed trials' weights and final states stay, as do shared first stages. So do the files of
    trials that are not in `records`, which must be those of all the sweep's set-ups.
    """
    known, needed = set(), set()
    for record in records:
        known.add(f"{record.config}-{record.seed}")
        needed.add(needed_state(record))
        if record.status != "pruned":
            needed.add(record.file_of(weights_of(record)))
    for name in store.names():
        is_known = name.partition(".")[0] in known and name.endswith(".safetensors")
        # Weights that the ledger lacks were written just before a kill, or by a copy elsewhere.
        is_spare = is_known and name not in needed and (".epoch" in name or store.is_claimed)
        if is_spare or _is_left_over(store, name):
            store.delete(name)


def _is_left_over(store: CheckpointStore, name: str) -> bool:
    """Whether a killed run left this file. Outside the sweep's folder it may be a live copy's."""
    if re.search(r"\.(safetensors|mark)\.\w+\.partial$", name):
        path = Path(store.location.removeprefix("file://"), name)
        return store.is_claimed or not is_being_written(path)
    return store.is_claimed and bool(re.fullmatch(r"[0-9a-f]{32}\.mark", name))

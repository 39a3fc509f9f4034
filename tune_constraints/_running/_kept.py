"""A completed trial's weights in the sweep's storage.

The trial's own file has what training changed. Its notes name the tied weights, and the files of
frozen weights, which trials share. With those it is whole, so an export needs neither the data nor
the pretrained model. The first release's files have every tensor and no notes.
"""

import logging
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from tune_constraints._planning import Recipe
from tune_constraints._records import TrialRecord
from tune_constraints._running._packing import Packed, unpack
from tune_constraints._running._weights import Weights
from tune_constraints._store import CheckpointStore, checksum, frozen_checkpoint, weights_of
from tune_constraints.core import InputError
from tune_constraints.training import Data, Trainer

logger = logging.getLogger(__name__)


def final_files(weights: Weights) -> tuple[Packed, list[Packed]]:
    """The trial's own file, and those of its frozen weights."""
    changed, ties = weights.changed(), weights.ties()
    frozen = weights.frozen(besides=changed)
    notes = {"frozen": [shard.checksum for shard in frozen], "ties": ties}
    return Packed(changed, notes if frozen or ties else None), frozen


def read_weights(store: CheckpointStore, record: TrialRecord) -> dict[str, Tensor]:
    """The trial's whole `state_dict`, if its files are those that the ledger knows."""
    name = weights_of(record)
    expected = (record.checksums or {}).get(name)
    state, notes = _read(store, record, name, expected)
    if expected is None:
        logger.warning(
            "The ledger has no checksum of the weights of trial %s, so damage to them would not "
            "show. Check the export on data that you know.",
            record.trial,
        )
    if notes is None:
        return state
    for shard in notes["frozen"]:
        state |= _read(store, record, frozen_checkpoint(shard), shard)[0]
    return state | {alias: state[first] for alias, first in notes["ties"].items()}


def with_final_weights(
    recipe: Recipe, data: Data, store: CheckpointStore, record: TrialRecord
) -> Trainer:
    """A trainer that evaluates as the completed trial's did at its selected epoch."""
    options = recipe.train_options(record.params)
    device = "cpu" if recipe.spec.resources.gpus == 0 else None
    task = recipe.task(record.params)
    trainer = Trainer(task, data, None, options, seed=record.seed, device=device)
    trainer.model.load_state_dict(read_weights(store, record))
    trainer.epoch = record.selected_epoch
    return trainer


def _read(
    store: CheckpointStore, record: TrialRecord, name: str, expected: str | None
) -> tuple[dict[str, Tensor], Any]:
    try:
        content = store.read(name, record.bundles.get(name))
        if content is None:
            raise FileNotFoundError(f"the file is missing: {record.file_of(name)}")
        if expected is not None and checksum(content) != expected:
            raise InputError(
                f"the weights of trial {record.trial} are damaged or were replaced: {name} in "
                f"{store.location} has the checksum {checksum(content)}, and the ledger has "
                f"{expected}. Restore the file from a copy, or export another trial with --trial."
            )
        return unpack(content)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"cannot read the weights of trial {record.trial} from {store.location}: {error}"
        ) from None

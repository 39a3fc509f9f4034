"""A model's weights in safetensors files, and a completed trial's in the sweep's storage.

The trial's own file has what training changed. Its notes name the tied weights, and the files of
frozen weights, which trials share. With those it is whole, so an export needs neither the data nor
the pretrained model. A file with no notes has every tensor.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from tune_constraints.core import InputError
from tune_constraints.core._records import TrialRecord, digest
from tune_constraints.store._checkpoints import (
    CheckpointStore,
    RunningChecksum,
    checksum,
    frozen_checkpoint,
    safetensors_header,
    weights_of,
)
from tune_constraints.training import Data, Trainer
from tune_constraints.trial._recipe import Recipe

logger = logging.getLogger(__name__)


_NOTES = "__notes__"
_HEADER_LENGTH_BYTES = 8

_FEWEST_BYTES_APART = 2**20
"""Frozen weights that are smaller in all are not worth files of their own."""

_SHARD_BYTES = 2**25
"""Frozen weights go in files of this size, so that a layer drawn from the seed repeats only one."""


class Packed:
    """A safetensors file that is made a tensor at a time, each time that it is iterated over.

    The library's writers need all the tensors on the CPU at once, and the one that could serve
    remote storage then copies them twice. Here a tensor on the CPU is not copied at all.

    Attributes:
        size: The file's length in bytes.
    """

    def __init__(self, tensors: Mapping[str, Tensor], notes: object = None) -> None:
        named = dict(tensors)
        if notes is not None:
            text = bytearray(json.dumps(notes).encode())
            named[_NOTES] = torch.frombuffer(text, dtype=torch.uint8)
        # With the widest types first, each tensor starts at a multiple of its width.
        order = sorted(named, key=lambda name: (-named[name].element_size(), name))
        self._tensors = [named[name] for name in order]
        entries, end = {}, 0
        for name, tensor in zip(order, self._tensors, strict=True):
            start, end = end, end + tensor.nbytes
            entries[name] = {
                "dtype": _type_name(tensor.dtype),
                "shape": list(tensor.shape),
                "data_offsets": [start, end],
            }
        self._header = safetensors_header(entries)
        self.size = len(self._header) + end
        self._checksum: str | None = None

    def __iter__(self) -> Iterator[memoryview]:
        running = RunningChecksum()
        for part in self._parts():
            running.add(part)
            yield part
        self._checksum = running.value

    @property
    def checksum(self) -> str:
        """The checksum of the file, as it was last iterated over."""
        if self._checksum is None:
            for _ in self:
                pass
        assert self._checksum is not None
        return self._checksum

    def _parts(self) -> Iterator[memoryview]:
        yield memoryview(self._header)
        for tensor in self._tensors:
            if tensor.numel():
                flat = tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,))
                yield flat.view(torch.uint8).numpy().data


def pack(tensors: Mapping[str, Tensor], notes: object = None) -> bytes:
    """The whole file at once."""
    return b"".join(Packed(tensors, notes))


def unpack(content: bytes) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the notes. Raises `safetensors.SafetensorError` for a damaged file."""
    tensors = load(content)
    text = tensors.pop(_NOTES, None)
    return tensors, None if text is None else json.loads(text.numpy().tobytes())


@cache
def _type_name(dtype: torch.dtype) -> str:
    """The format's name for a type, as the library writes it."""
    empty = save({"empty": torch.empty(0, dtype=dtype)})
    return json.loads(empty[_HEADER_LENGTH_BYTES:])["empty"]["dtype"]


class Weights:
    """Watches a model from before its training.

    A tensor that needs no gradient may still change, as batch normalisation's statistics and a
    moving average do. So it counts as frozen only while its content is as it was.

    Attributes:
        origin: A fingerprint of the tensors that may be left out of a checkpoint.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        untrained = {
            name: tensor for name, tensor in self._distinct().items() if not tensor.requires_grad
        }
        if sum(tensor.nbytes for tensor in untrained.values()) < _FEWEST_BYTES_APART:
            untrained = {}
        self._initial = {name: _fingerprint(tensor) for name, tensor in untrained.items()}
        self._shards = list(_in_shards(untrained))
        self.origin = digest(self._initial)

    def changed(self) -> dict[str, Tensor]:
        """The model's own tensors, less the frozen ones. A tied one is there under one name."""
        return {
            name: tensor.detach()
            for name, tensor in self._distinct().items()
            if name not in self._initial or _fingerprint(tensor) != self._initial[name]
        }

    def frozen(self, besides: Iterable[str]) -> list[Packed]:
        """Files of all that `changed` left out when it gave the names `besides`."""
        state, changed = self._distinct(), set(besides)
        shards = ([name for name in shard if name not in changed] for shard in self._shards)
        return [Packed({name: state[name] for name in shard}) for shard in shards if shard]

    def ties(self) -> dict[str, str]:
        """For each further name of a tied tensor, the name under which it is stored."""
        first: dict[object, str] = {}
        ties = {}
        for name, tensor in self._state().items():
            place = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            if first.setdefault(place, name) != name:
                ties[name] = first[place]
        return ties

    def completed(self, changed: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A whole `state_dict`: what `changed` gave once, and the rest as the model has it now."""
        state = self._model.state_dict()
        whole = {name: state[name] for name in self._initial} | dict(changed)
        # A damaged checkpoint is `load_state_dict`'s to refuse.
        return {alias: whole[name] for alias, name in self.ties().items() if name in whole} | whole

    def _state(self) -> dict[str, Tensor]:
        state = self._model.state_dict(keep_vars=True)
        return {name: tensor for name, tensor in state.items() if not nn.parameter.is_lazy(tensor)}

    def _distinct(self) -> dict[str, Tensor]:
        ties = self.ties()
        return {name: tensor for name, tensor in self._state().items() if name not in ties}


def _fingerprint(tensor: Tensor) -> str:
    return Packed({"tensor": tensor}).checksum


def _in_shards(tensors: Mapping[str, Tensor]) -> Iterator[list[str]]:
    shard: list[str] = []
    size = 0
    for name, tensor in tensors.items():
        if shard and size + tensor.nbytes > _SHARD_BYTES:
            yield shard
            shard, size = [], 0
        shard.append(name)
        size += tensor.nbytes
    if shard:
        yield shard


def final_files(weights: Weights) -> tuple[Packed, list[Packed]]:
    """The trial's own file, and those of its frozen weights."""
    changed, ties = weights.changed(), weights.ties()
    frozen = weights.frozen(besides=changed)
    notes = {"frozen": [shard.checksum for shard in frozen], "ties": ties}
    return Packed(changed, notes if frozen or ties else None), frozen


def read_weights(store: CheckpointStore, record: TrialRecord) -> dict[str, Tensor]:
    """The trial's whole `state_dict`, if its files are those that the ledger knows."""
    name = weights_of(record)
    expected = record.checksums.get(name)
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

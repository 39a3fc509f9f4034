"""A model's weights, told apart: those that training changes, and those that stay frozen."""

from collections.abc import Iterable, Iterator, Mapping

from torch import Tensor, nn

from tune_constraints._records import digest
from tune_constraints._running._packing import Packed

_FEWEST_BYTES_APART = 2**20
"""Frozen weights that are smaller in all are not worth files of their own."""

_SHARD_BYTES = 2**25
"""Frozen weights go in files of this size, so that a layer drawn from the seed repeats only one."""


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
        # An older checkpoint is whole already, and a damaged one is `load_state_dict`'s to refuse.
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

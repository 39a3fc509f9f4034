"""A stand-in for `torch.cuda.CUDAGraph`, for the stand-in GPU.

As in CUDA, a capture changes nothing, and a replay repeats its operators on the same memory with
every number frozen. Memory from before the capture is not kept alive, so a replay notices state
that was rebound, and not updated in place.
"""

import weakref
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only


class DeviceError(RuntimeError):
    pass


class _Address(tuple):
    """A function that gives a storage, and where a tensor lies in it."""

    def tensor(self):
        storage, dtype, *where = self
        if storage() is None:
            raise DeviceError("the graph uses memory that was freed: some state was rebound")
        return torch.empty(0, dtype=dtype).set_(storage(), *where)


class _Operator(NamedTuple):
    function: object
    arguments: object
    results: list
    grad_mode: bool


class StandInGraph:
    """The stand-in GPU makes a subclass with itself as `_gpu`."""

    def __init__(self):
        self._operators = []
        self.generators = [torch.default_generator]

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def begin(self):
        self._own, self._before = {}, {}
        self._states = [generator.get_state() for generator in self.generators]

    def record(self, function, args, kwargs):
        """Run an operator, and note it. What it overwrites is put back by `end`."""
        given = dict(zip((a.name for a in function._schema.arguments), args, strict=False)) | kwargs
        for argument in function._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for storage in _storages(given.get(argument.name)):
                    if id(storage) not in self._own and id(storage) not in self._before:
                        self._before[id(storage)] = storage, _bytes(storage).clone()
        arguments = tree_map_only(Tensor, self._address, (args, kwargs))
        result = function(*args, **kwargs)
        inputs = set(map(id, _storages((args, kwargs))))
        self._own |= {id(each): each for each in _storages(result) if id(each) not in inputs}
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            results = [
                self._address(each)
                if _storages(each) and id(each.untyped_storage()) not in inputs
                else None
                for each in tree_leaves(result)
            ]
            self._operators.append(_Operator(function, arguments, results, torch.is_grad_enabled()))
        return result

    def end(self):
        with _plainly():
            for storage, content in self._before.values():
                _bytes(storage).copy_(content)
            for generator, state in zip(self.generators, self._states, strict=True):
                generator.set_state(state)
        self._before = {}

    def replay(self):
        self._gpu.replays += 1
        with _plainly():
            for function, arguments, results, grad_mode in self._operators:
                args, kwargs = tree_map_only(_Address, _Address.tensor, arguments)
                with torch.set_grad_enabled(grad_mode):
                    found = tree_leaves(function(*args, **kwargs))
                for address, value in zip(results, found, strict=True):
                    if address is not None:
                        address.tensor().copy_(value)

    def _address(self, tensor):
        storage = tensor.untyped_storage()
        if not getattr(storage, "on_device", False) and id(storage) not in self._own:
            storage = tensor.clone().untyped_storage()  # A number from the host is frozen.
            return _Address((lambda: storage, tensor.dtype, 0, tensor.shape, tensor.stride()))
        held = (lambda: storage) if id(storage) in self._own else weakref.ref(storage)
        return _Address(
            (held, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
        )


@contextmanager
def _plainly():
    """Without the stand-in's own checks."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _storages(value):
    return [each.untyped_storage() for each in tree_leaves(value) if isinstance(each, Tensor)]


def _bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)

"""A stand-in for a CUDA device, on a machine that has none.

Within `StandInGpu()`, torch reports one GPU. Its tensors are ordinary ones whose storage carries a
mark, so they hold real values while they report `cuda:0`, and the code under test takes its CUDA
branches. Whatever CUDA refuses raises `DeviceError`. Whatever would make the host wait is listed in
`waits`, and every copy to the device in `uploads`. While a graph is captured, both are refused.

It knows nothing of speed, of CUDA's kernels, or of the waits inside them that torch does not
declare.
"""

import traceback
import warnings
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.stand_in_graph import DeviceError, StandInGraph
from tune_constraints.devices import _tensors as _tables

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Their gradients look for zeros on the host, but not while a dispatch mode such as ours is active.
_WAITING_GRADIENTS = {aten.cumprod, aten.prod}
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_FROM_HOST_VALUES = {torch.tensor, torch.as_tensor, torch.asarray}
_OF_AUTOCAST = (
    "get_autocast_dtype",
    "is_autocast_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
)
_WHEREABOUTS = {"device": DEVICE, "is_cuda": True, "is_cpu": False}


class Upload(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class StandInGpu(ExitStack):
    """`memory` is its bytes. With a `fault`, every operation on it raises that text.

    It runs out of memory for any tensor of more than `largest` bytes.

    Attributes:
        waits: What made the host wait, and where.
        uploads: The copies from the host.
        products: The dtypes in which matrices were multiplied.
        captures, replays: How many graphs were captured, and how many times they were replayed.
    """

    def __init__(self, memory=16 * 10**9, fault=None, largest=None):
        super().__init__()
        self.memory, self.fault, self.largest = memory, fault, largest
        self.captures = self.replays = 0
        self.capturing, self.sync_debug_mode = None, 0
        self.waits, self.uploads, self.products = [], [], set()
        self.in_device_call = False
        self._uploaded = weakref.WeakSet()

    def __enter__(self):
        super().__enter__()
        for name, replacement in self._cuda_functions().items():
            self.enter_context(patch.object(torch.cuda, name, replacement))
        for name in _OF_AUTOCAST:
            self.enter_context(patch.object(torch, name, _with_cpu_for_cuda(getattr(torch, name))))
        self.enter_context(patch.object(torch, "Generator", _Generator))
        self.enter_context(patch("torch.backends.cuda.is_built", lambda: True))
        self.enter_context(patch("torch.backends.cudnn.is_acceptable", lambda tensor: False))
        # In a CUDA build of torch, `torch.accelerator` would go on to ask the real driver.
        self.enter_context(patch("torch.accelerator.current_accelerator", lambda **_: None))
        self.enter_context(patch("torch._C._group_tensors_by_device_and_dtype", _group))
        # What the package remembers of a GPU must not pass between this one and any other.
        self.enter_context(patch.object(_tables, "_copies", {}))
        self.enter_context(_Operators(self))
        self.enter_context(_Calls(self))
        return self

    def clear(self):
        self.waits.clear()
        self.uploads.clear()
        self.products.clear()

    def wait(self, what):
        frames = traceback.extract_stack()
        outside = [f for f in frames if f.filename != __file__ and "/torch/" not in f.filename]
        self.waits.append(f"{what} at {Path(outside[-1].filename).name}:{outside[-1].lineno}")
        if self.capturing:
            raise DeviceError(f"a capture cannot wait: {self.waits[-1]}")
        if self.sync_debug_mode == "warn":
            where = outside[-1].filename, outside[-1].lineno
            warnings.warn_explicit("called a synchronizing CUDA operation", UserWarning, *where)

    def upload(self, source, target, non_blocking):
        """Record that `target`, on the device, was filled from the host."""
        self.require_working()
        self.uploads.append(Upload(tuple(source.shape), source.dtype))
        if self.capturing:
            raise DeviceError(f"a capture cannot copy {self.uploads[-1]} from the host")
        if not non_blocking:
            self.wait("a blocking copy to the device")
        storage = target.untyped_storage()
        storage.on_device = True
        self._uploaded.add(storage)

    def require_working(self):
        if self.fault:
            raise RuntimeError(self.fault)

    def _cuda_functions(self):
        properties = SimpleNamespace(name="Stand-in", total_memory=self.memory, major=9, minor=0)

        def memory_info(device=None):
            return self.memory - sum(each.nbytes() for each in self._uploaded), self.memory

        @contextmanager
        def capture(graph, pool=None, stream=None):
            graph.begin()
            try:
                with patch.object(self, "capturing", graph):
                    yield
            finally:
                graph.end()
            self.captures += 1

        return {
            "is_available": lambda: True,
            "is_initialized": lambda: False,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_properties": lambda device=None: properties,
            "mem_get_info": memory_info,
            "synchronize": lambda device=None: self.wait("synchronize"),
            "is_current_stream_capturing": lambda: self.capturing is not None,
            "Stream": _Stream,
            "stream": nullcontext,
            "device": nullcontext,
            "current_stream": _Stream,
            "CUDAGraph": type("CUDAGraph", (StandInGraph,), {"_gpu": self}),
            "graph": capture,
            "graph_pool_handle": object,
            "get_sync_debug_mode": lambda: self.sync_debug_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_debug_mode", mode),
            "reset_peak_memory_stats": lambda: None,
            "max_memory_allocated": lambda: self.memory - memory_info()[0],
        }


class _Stream:
    """All work is done at once, so there is nothing to wait for."""

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_device = _names_cuda(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return DEVICE if self.on_device else torch.device("cpu")


class _Calls(TorchFunctionMode):
    """Sees each call from Python: what asks where a tensor is, moves it, or names a device."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            asked = getattr(func.__self__, "__name__", "")
            if asked in _WHEREABOUTS and on_device(args[0]):
                return _WHEREABOUTS[asked]
            return func(*args)
        if func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        if func in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._move(func, *args, **kwargs)
        if func in (Tensor.numpy, Tensor.__array__, Tensor.tolist) and on_device(args[0]):
            if func is not Tensor.tolist and not kwargs.get("force"):
                raise DeviceError("a tensor on the device cannot become a NumPy array")
            return func(self._move(Tensor.cpu, args[0]), *args[1:], **kwargs)
        return self._call(func, args, kwargs)

    def _call(self, func, args, kwargs):
        has_device_input = any(map(on_device, _tensors((args, kwargs))))
        named = kwargs.get("device")
        wanted = has_device_input if named is None else _names_cuda(named)
        if named is not None and wanted:
            kwargs["device"] = "cpu"
        if func in _FROM_HOST_VALUES and named is not None:
            return self._move(Tensor.to, func(*args, **kwargs), named)
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "on_device", False) != wanted:
            raise DeviceError(f"{func.__name__} was given a generator of another device")
        graph = self.gpu.capturing
        if graph and generator is not None and not any(g is generator for g in graph.generators):
            raise DeviceError("a captured generator must first be registered with the graph")
        if func in _RECURRENT and wanted:
            self._check_recurrent(*args)
        with patch.object(self.gpu, "in_device_call", wanted):
            result = func(*args, **kwargs)
        if named is not None and not wanted and has_device_input:  # As in `zeros_like`.
            result.untyped_storage().on_device = False
        return result

    def _check_recurrent(self, *args):
        if torch.is_autocast_enabled("cuda"):
            raise DeviceError("under autocast, cuDNN would run this recurrent layer in float16")
        if not all(state.is_contiguous() for state in _tensors(args[1])):
            raise DeviceError("cuDNN needs a contiguous hidden state")

    def _move(self, func, tensor, *args, copy=False, **kwargs):
        if func is Tensor.to:
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
            other = next(_tensors((args, kwargs)), None)
            if other is not None and on_device(other):
                device = DEVICE
        else:
            device = DEVICE if func is Tensor.cuda else torch.device("cpu")
            dtype, non_blocking = None, kwargs.get("non_blocking", False)
        was = on_device(tensor)
        if device is not None and device.type == "meta":
            return tensor.to(device, dtype)
        if device is None or _names_cuda(device) == was:
            return tensor.to(dtype or tensor.dtype, copy=copy)
        moved = _Crossing.apply(tensor.to(dtype or tensor.dtype))
        if was:
            self.gpu.wait("a copy to the host")
        else:
            self.gpu.upload(tensor, moved, non_blocking)
        return moved


class _Crossing(torch.autograd.Function):
    """A copy to the other side, whose gradient crosses back."""

    @staticmethod
    def forward(tensor):
        copied = tensor.clone()
        copied.untyped_storage().on_device = not on_device(tensor)
        return copied

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.was_on_device = on_device(inputs[0])

    @staticmethod
    def vmap(info, axes, tensor):
        return _Crossing.apply(tensor), axes[0]

    @staticmethod
    def backward(ctx, gradient):
        copied = gradient.clone()
        copied.untyped_storage().on_device = ctx.was_on_device
        return copied


class _Operators(TorchDispatchMode):
    """Sees each operator, in backward passes too: it checks the inputs, and marks the outputs."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = list(_tensors((args, kwargs)))
            there = [tensor for tensor in inputs if on_device(tensor)]
            if there:
                self._check(func, args, inputs, there)
            # An operator with no input makes a tensor for the call from Python that it serves.
            elif inputs or not self.gpu.in_device_call:
                return func(*args, **kwargs)
            self.gpu.require_working()
            graph = self.gpu.capturing
            result = graph.record(func, args, kwargs) if graph else func(*args, **kwargs)
            if func.overloadpacket is not aten.copy_:
                for tensor in _tensors(result):
                    if tensor.layout == torch.strided:
                        tensor.untyped_storage().on_device = True
                        if self.gpu.largest and tensor.nbytes > self.gpu.largest:
                            raise torch.OutOfMemoryError("CUDA out of memory")
            return result

    def _check(self, func, args, inputs, there):
        gpu, operator = self.gpu, func.overloadpacket
        if operator is aten.copy_:
            if not on_device(args[0]):
                gpu.wait("a copy to the host")
            elif not on_device(args[1]):
                gpu.upload(args[1], args[0], non_blocking=len(args) > 2 and args[2])
            return
        if operator in _INDEXING:
            if not on_device(args[0]):
                raise DeviceError(f"{func} indexes a tensor on the host by one on the device")
            indices = list(_tensors(args[1]))
            if not all(map(on_device, indices)):
                gpu.wait("indexing by a tensor on the host")
            if any(index.dtype == torch.bool for index in indices):
                gpu.wait("indexing by a mask")
            inputs = list(_tensors(args[2:]))
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}:
            gpu.wait(operator.__name__)
        elif operator in _WAITING_GRADIENTS and args[0].requires_grad:
            gpu.wait(f"the gradient of {operator.__name__}")
        if any(tensor.dim() and not on_device(tensor) for tensor in inputs):
            raise DeviceError(f"{func} was given tensors on two devices")
        if operator in (aten.mm, aten.addmm, aten.bmm):
            if not args[-1].is_floating_point():
                raise DeviceError(f"CUDA has no {operator.__name__} for {args[-1].dtype}")
            gpu.products.add(args[-1].dtype)


def on_device(tensor):
    return _has(tensor, "on_device")


def _has(tensor, mark):
    with torch._C.DisableTorchFunction():
        tensor = torch.func.debug_unwrap(tensor)  # Under vmap it is a wrapper with no storage.
        return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), mark, False)


def _group(*args, of_torch=torch._C._group_tensors_by_device_and_dtype):
    """Torch groups tensors for its optimisers and for clipping in C++, which sees only the CPU."""
    groups = of_torch(*args).items()
    return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups}


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _names_cuda(device):
    return isinstance(device, int) or str(device).startswith("cuda")


def _with_cpu_for_cuda(function):
    """The CPU's autocast does the work of CUDA's."""
    return lambda *args: function(*("cpu" if each == "cuda" else each for each in args))

"""The number format in which a model trains and is evaluated."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tune_constraints.training._task import Task


class Precision:
    """`train.precision`, worked out for one model on one device.

    Args:
        in_a_graph: Whether steps may be captured as a CUDA graph, which rules out autocast's cache.
    """

    def __init__(
        self,
        setting: str,
        task: Task,
        model: nn.Module,
        device: torch.device,
        in_a_graph: bool = False,
    ) -> None:
        self._device, self._caches = device.type, not in_a_graph
        self._bfloat16 = setting == "bfloat16" or (
            setting == "auto"
            and task.mixed_precision
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        self._recurrent: list[nn.Module] = []
        if self._bfloat16 and device.type == "cuda":
            self._recurrent = [part for part in model.modules() if isinstance(part, nn.RNNBase)]

    def training(self) -> AbstractContextManager[object]:
        return self._autocast() if self._bfloat16 else nullcontext()

    def evaluation(self) -> AbstractContextManager[object]:
        """As in training, on a GPU. A CPU evaluates in float32, as its stored trials did."""
        return nullcontext() if self._device == "cpu" else self.training()

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self._recurrent:
                stack.enter_context(_in_float32(layer))
            stack.enter_context(
                torch.autocast(self._device, torch.bfloat16, cache_enabled=self._caches)
            )
            yield


@contextmanager
def _in_float32(layer: nn.Module) -> Iterator[None]:
    """Exempt a recurrent layer from autocast.

    cuDNN would run it in float16 even when bfloat16 is asked for. Small gradients vanish in
    float16 unless the loss is scaled, and ours is not.
    """
    exemption = ExitStack()

    def enter(module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        exemption.enter_context(torch.autocast("cuda", enabled=False))
        return _to_float32(args), {name: _to_float32(value) for name, value in kwargs.items()}

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        exemption.close()

    with (
        layer.register_forward_pre_hook(enter, with_kwargs=True),
        layer.register_forward_hook(leave, always_call=True),
    ):
        yield


def _to_float32(value: Any) -> Any:
    if isinstance(value, Tensor | PackedSequence):
        return value.float()
    return tuple(map(_to_float32, value)) if isinstance(value, tuple | list) else value

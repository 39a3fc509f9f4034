"""Averaging over the processes of DistributedDataParallel (DDP), in place of its reducer.

The reducer takes one backward pass for each forward pass, and sees only `grad`. A projection takes
two, and needs both gradients averaged before it combines them. So the reducer stays off.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tune_constraints.core import InputError


class Replicas:
    """The processes that each hold a copy of `model`, which is as the framework wrapped it.

    Every process must make the same calls in the same order.

    Attributes:
        count: Their number.
        rank: This one's index.
    """

    def __init__(self, model: nn.Module, count: int) -> None:
        wrappers = (each for each in model.modules() if isinstance(each, DistributedDataParallel))
        self._ddp = next(wrappers, None)
        self.count, self.rank = count, 0
        if self._ddp is None:
            if count > 1:
                raise InputError(unsupported(f"{count} processes without DistributedDataParallel"))
            return
        if self._ddp.static_graph:
            raise InputError(
                "DDP's static_graph needs its own reducer, which constrained training turns off. "
                "Set static_graph to False."
            )
        self._group = self._ddp.process_group
        self.rank = dist.get_rank(self._group)

    @contextmanager
    def without_reducer(self) -> Iterator[None]:
        """Keep gradients in this process. The forward pass must be inside, too."""
        if self._ddp is None:
            yield
            return
        with self._ddp.no_sync():
            yield

    def share_buffers(self) -> None:
        """Have the next forward pass broadcast the buffers, as it does after a step of DDP's."""
        if self._ddp is not None:
            self._ddp.require_forward_param_sync = True

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor's values with their mean over the processes."""
        if self.count == 1:
            return
        # Dividing first keeps a sum in half precision from overflowing.
        sums = [
            dist.all_reduce(tensor.div_(self.count), group=self._group, async_op=True)
            for tensor in tensors
        ]
        for pending in sums:
            pending.wait()

    def used_anywhere(self, parameters: Sequence[Tensor], used: Sequence[bool]) -> list[Tensor]:
        """The parameters that some process has used, given which this one has."""
        if self.count > 1:
            shares = torch.tensor(used, dtype=torch.float32, device=parameters[0].device)
            self.average([shares])
            used = (shares > 0).tolist()
        return [parameter for parameter, flag in zip(parameters, used, strict=True) if flag]


def unsupported(what: str) -> str:
    """The message for a way of spreading training that the adapters refuse."""
    return (
        f"constrained training cannot run under {what}: it needs every process to hold the whole "
        "model and its gradients on one device. Use one device, or DDP."
    )

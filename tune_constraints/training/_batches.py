"""From a split's rows to batches on the device."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from tune_constraints._devices import prefetch
from tune_constraints.constraints import Batch
from tune_constraints.training._data import Arrays, Split, as_arrays, as_tensors
from tune_constraints.training._tables import shared_tensors
from tune_constraints.training._task import Task


def iterate_batches(
    task: Task,
    split: Split,
    batch_size: int,
    *,
    shared: Mapping[str, Any] | None = None,
    device: torch.device | str = "cpu",
) -> Iterator[Batch]:
    """The split's examples in order, as the task collates them with the `shared` arrays."""
    return Batches(task, split, as_arrays(shared or {}), torch.device(device)).in_order(batch_size)


class Batches:
    """A split stays on the CPU, where the trials of a node share it; only batches are copied."""

    def __init__(self, task: Task, split: Split, shared: Arrays, device: torch.device) -> None:
        self.split, self.arrays = split, as_tensors(split.arrays)
        self._task, self._device = task, device
        self._shared = shared_tensors(task, shared, device)

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: Tensor) -> Batch:
        picked = {name: array.index_select(0, rows) for name, array in self.arrays.items()}
        batch = self._task.collate(picked, self._shared)
        if self._device.type == "cpu":
            return batch
        return prefetch(batch, self._device)

    def in_order(self, size: int) -> Iterator[Batch]:
        for rows in torch.arange(len(self)).split(size):
            yield self[rows]

"""From a split's rows to batches on the device."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from tune_constraints._devices import send
from tune_constraints.constraints import Batch
from tune_constraints.training._collating import collate_of, with_padding
from tune_constraints.training._data import Arrays, Split, as_arrays
from tune_constraints.training._tables import shared_tensors, split_tensors
from tune_constraints.training._task import Task
from tune_constraints.training.splits._packed import even_runs, is_wasteful
from tune_constraints.training.splits._split import read_rows, uneven_lengths, whole_columns


def iterate_batches(
    task: Task,
    split: Split,
    batch_size: int,
    *,
    shared: Mapping[str, Any] | None = None,
    device: torch.device | str = "cpu",
    training: bool = False,
) -> Iterator[Batch]:
    """The split's examples in order, as the task collates them with the `shared` arrays.

    Args:
        training: What `Task.collate` is told, so that it may augment them.
    """
    batches = Batches(task, split, as_arrays(shared or {}), torch.device(device), training)
    return batches.in_order(batch_size)


class Batches:
    """A split's batches on a device. On the CPU, the trials of a node share the split's arrays."""

    def __init__(
        self,
        task: Task,
        split: Split,
        shared: Arrays,
        device: torch.device,
        training: bool = False,
        few_shapes: bool = False,
    ) -> None:
        self.split, self.arrays = split, whole_columns(split)
        self._in_memory = split_tensors(task, split, device)
        self._collate, self._device = collate_of(task, training), device
        self._shared = shared_tensors(task, shared, device, few_shapes)
        self._task, self._arrays_shared = task, shared

    def on(self, device: torch.device) -> "Batches":
        """These batches of held-out examples, on another device."""
        if device.type == self._device.type:
            return self
        return Batches(self._task, self.split, self._arrays_shared, device)

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: Tensor) -> Batch:
        batch = self._collate(read_rows(self.split, self._in_memory, rows), self._shared)
        if self.split.ragged:
            batch = with_padding(batch, self.split.ragged)
        if self._device.type == "cpu":
            return batch
        return {k: send(v, self._device) if isinstance(v, Tensor) else v for k, v in batch.items()}

    def in_order(self, size: int) -> Iterator[Batch]:
        for rows in self.in_parts(torch.arange(len(self)), size):
            yield self[rows]

    def in_parts(self, rows: Tensor, size: int) -> list[Tensor]:
        """`rows` in order, `size` at a time, or fewer where one is far longer than the rest."""
        parts, lengths = rows.split(size), uneven_lengths(self.split)
        if lengths is None:
            return list(parts)
        return [part[run] for part in parts for run in even_runs(lengths[part.numpy()])]

    def long_apart(self, rows: Tensor) -> tuple[Tensor, Tensor] | None:
        """The short and the long ones of `rows`, if padding them together would be wasteful."""
        lengths = uneven_lengths(self.split)
        if lengths is None or not is_wasteful(own := lengths[rows.numpy()]):
            return None
        is_long = torch.from_numpy(own > own.mean())
        return rows[~is_long], rows[is_long]

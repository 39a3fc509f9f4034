"""From a split's rows to batches on the device, and which rows each step takes."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Batch
from tune_constraints.devices._tensors import kept_on, send
from tune_constraints.training._overrides import overridden_after, overrides
from tune_constraints.training._task import Task
from tune_constraints.training.splits._columns import (
    Arrays,
    as_arrays,
    as_tensors,
    is_wasteful,
    padded,
    split_into_even_runs,
)
from tune_constraints.training.splits._split import Split, read_rows, uneven_lengths, whole_columns


def shared_tensors(
    task: Task, shared: Arrays, device: torch.device, few_shapes: bool = False
) -> dict[str, Tensor]:
    """Views on the CPU, but for the task's `gpu_tables`, which are on `device` if they fit.

    Args:
        few_shapes: Have `text_batch` pad tokens to a few lengths, each of which gets a CUDA graph.
    """
    tensors = as_tensors(shared)
    names = tensors.keys() & task.gpu_tables
    # A subclass with a `collate` of its own may expect every table on the CPU.
    if names and not overridden_after(task, "collate", "gpu_tables"):
        tensors |= {name: kept_on(device, shared[name], tensors[name]) for name in names}
    if few_shapes and {"input_ids", "offsets"} <= tensors.keys():
        tensors["longest_text"] = tensors["offsets"].diff().max()
    return tensors


def split_tensors(task: Task, split: Split, device: torch.device) -> dict[str, Tensor]:
    """Views on the CPU; or copies on `device`, if they fit and go to the model as they are."""
    tensors = as_tensors(split.arrays)
    if device.type == "cpu" or split.ragged:
        return tensors
    if overrides(task, "collate") and (
        overridden_after(task, "collate", "_collates_anywhere") or not task._collates_anywhere
    ):
        return tensors
    return {name: kept_on(device, split.arrays[name], view) for name, view in tensors.items()}


def collate_of(task: Task, training: bool) -> Callable[[Batch, Batch], Batch]:
    """The task's `collate`, told whether it is training if it has that parameter."""
    if "training" in inspect.signature(task.collate).parameters:
        return partial(task.collate, training=training)
    return task.collate


def with_padding(batch: Batch, ragged: Collection[str]) -> Batch:
    """The batch with each ragged column that is still a list of tensors as one tensor.

    An input NAME gains `NAME_mask` [B, length], which is false on padding. If `y` is ragged, the
    output has padding too, so the batch gains a `mask`. It follows the input if that is ragged,
    because unlabelled examples need the same. No column of the task's own is replaced.
    """
    rows: dict[str, Any] = {
        name: batch[name] for name in sorted(ragged) if _is_rows(batch.get(name))
    }
    masks = {name: _mask(column) for name, column in rows.items()}
    added = {f"{name}_mask": mask for name, mask in masks.items() if name != "y"}
    if "y" in ragged and masks:
        added["mask"] = masks[min(masks, key=lambda name: (name != "x", name == "y"))]
    whole = {name: padded(column, PADDING if name == "y" else 0) for name, column in rows.items()}
    return {**added, **batch, **whole}


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(row, Tensor) and row.dim() for row in value)


def _mask(rows: list[Tensor]) -> Tensor:
    lengths = torch.tensor([len(row) for row in rows])
    return torch.arange(int(lengths.max())) < lengths.unsqueeze(1)


def steps_of_epoch(
    one_pass: Callable[[int], Sequence[Tensor]], epoch: int, steps: int | None
) -> Sequence[Tensor]:
    """The rows of each step of `epoch`, counted from 0.

    Args:
        one_pass: Gives the batches of the numbered pass over the data.
        steps: The steps in an epoch, or None for a whole pass. Each epoch goes on in the pass
            where the one before it stopped.
    """
    if steps is None:
        return one_pass(epoch)
    batches_of = cache(one_pass)
    length = len(batches_of(0))
    places = (divmod(step, length) for step in range(epoch * steps, (epoch + 1) * steps))
    return [batches_of(number)[index] for number, index in places]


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
        return [part[run] for part in parts for run in split_into_even_runs(lengths[part.numpy()])]

    def split_by_length(self, rows: Tensor) -> tuple[Tensor, Tensor] | None:
        """The short and the long ones of `rows`, if padding them together would be wasteful."""
        lengths = uneven_lengths(self.split)
        if lengths is None or not is_wasteful(sizes := lengths[rows.numpy()]):
            return None
        is_long = torch.from_numpy(sizes > sizes.mean())
        return rows[~is_long], rows[is_long]

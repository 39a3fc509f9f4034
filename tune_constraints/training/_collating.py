"""Calling a task's `collate`, and padding the ragged columns that it leaves."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Batch
from tune_constraints.training._task import Task
from tune_constraints.training.splits._cells import padded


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
    masks = {name: _mask(each) for name, each in rows.items()}
    added = {f"{name}_mask": mask for name, mask in masks.items() if name != "y"}
    if "y" in ragged and masks:
        added["mask"] = masks[min(masks, key=lambda name: (name != "x", name == "y"))]
    whole = {name: padded(each, PADDING if name == "y" else 0) for name, each in rows.items()}
    return {**added, **batch, **whole}


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(row, Tensor) and row.dim() for row in value)


def _mask(rows: list[Tensor]) -> Tensor:
    lengths = torch.tensor([len(row) for row in rows])
    return torch.arange(int(lengths.max())) < lengths.unsqueeze(1)

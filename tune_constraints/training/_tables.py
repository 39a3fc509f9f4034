"""A split's arrays and `Data.shared`, as `Task.collate` gets them."""

import torch
from torch import Tensor

from tune_constraints._devices import kept_on
from tune_constraints.training._data import Arrays, Split, as_tensors
from tune_constraints.training._overrides import overrides, written_after
from tune_constraints.training._task import Task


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
    if names and not written_after(task, "collate", "gpu_tables"):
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
        written_after(task, "collate", "_collates_anywhere") or not task._collates_anywhere
    ):
        return tensors
    return {name: kept_on(device, split.arrays[name], view) for name, view in tensors.items()}

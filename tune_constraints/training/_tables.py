"""`Data.shared` as `Task.collate` gets it."""

import torch
from torch import Tensor

from tune_constraints._devices import kept_on
from tune_constraints.training._data import Arrays, as_tensors
from tune_constraints.training._overrides import written_after
from tune_constraints.training._task import Task


def shared_tensors(task: Task, shared: Arrays, device: torch.device) -> dict[str, Tensor]:
    """Views on the CPU, but for the task's `gpu_tables`, which are on `device` if they fit."""
    tensors = as_tensors(shared)
    names = tensors.keys() & task.gpu_tables
    # A subclass with a `collate` of its own may expect every table on the CPU.
    if names and not written_after(task, "collate", "gpu_tables"):
        tensors |= {name: kept_on(device, shared[name], tensors[name]) for name in names}
    return tensors

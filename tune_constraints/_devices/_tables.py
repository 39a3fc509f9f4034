"""Copies on a GPU: of a batch, and of tables that stay there for as long as their array lives."""

import weakref

import numpy as np
import torch
from torch import Tensor

TABLE_SHARE = 0.5
"""How much of a process's GPU memory its tables may take. The rest is for training."""

_copies: dict[tuple[int, torch.device], Tensor] = {}
_gpu_share = 1.0


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on `device`. The host does not wait for a GPU to finish its work first."""
    return tensor.to(device, non_blocking=device.type != "cpu")


def set_gpu_share(share: float) -> None:
    """Say how much of its GPU is this process's own, when several trials share one."""
    global _gpu_share
    _gpu_share = share


def kept_on(device: torch.device, array: np.ndarray, view: Tensor) -> Tensor:
    """The one copy of `array` on `device`; or `view`, its tensor on the CPU, if it does not fit."""
    if device.type != "cuda":
        return view
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    key = id(array), device
    if key not in _copies:
        if not _fits(device, array.nbytes):
            return view
        try:
            _copies[key] = view.to(device)
        except torch.OutOfMemoryError:  # Another process was quicker.
            return view
        weakref.finalize(array, _copies.pop, key)
    return _copies[key]


def _fits(device: torch.device, size: int) -> bool:
    free, total = torch.cuda.mem_get_info(device)
    kept = sum(table.nbytes for (_, at), table in list(_copies.items()) if at == device)
    return size <= TABLE_SHARE * free and kept + size <= TABLE_SHARE * _gpu_share * total

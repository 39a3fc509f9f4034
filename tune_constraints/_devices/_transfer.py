"""Copies to a GPU that the host does not wait for."""

from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor

# Below this, a copy is too short to be worth the calls that order two streams.
_OWN_STREAM_BYTES = 256 * 1024


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on `device`. CUDA copies in the background only from pinned memory."""
    if device.type == "cuda" and tensor.device.type == "cpu" and tensor.layout == torch.strided:
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=device.type != "cpu")


def prefetch(batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The batch on `device`, with its large tensors copied on a stream of their own.

    Nothing in a step makes the host wait, so it prepares a batch while the GPU is still at work on
    the one before. The second stream lets the copy go on during that work too.
    """
    return {
        name: _send_aside(value, device) if _is_large(value, device) else send(value, device)
        for name, value in batch.items()
    }


def _is_large(tensor: Tensor, device: torch.device) -> bool:
    is_upload = device.type == "cuda" and tensor.device.type == "cpu"
    return is_upload and tensor.layout == torch.strided and tensor.nbytes >= _OWN_STREAM_BYTES


def _send_aside(tensor: Tensor, device: torch.device) -> Tensor:
    working = torch.cuda.current_stream(device)
    copying = _copy_stream(working.device)
    with torch.cuda.stream(copying):
        sent = send(tensor, device)
    working.wait_stream(copying)
    sent.record_stream(working)  # Or the next copy could be given its memory too early.
    return sent


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

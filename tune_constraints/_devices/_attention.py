"""Choosing among torch's kernels for attention."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def for_varying_shapes() -> Iterator[None]:
    """Turn cuDNN's attention off. It plans anew for each shape, which slows generation fivefold."""
    was_on = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_on)

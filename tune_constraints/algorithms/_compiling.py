"""Letting a model under `torch.compile` take two backward passes for one forward pass."""

import sys

import torch
from torch._functorch import config


def keep_saved_tensors() -> None:
    """Stop compiled backward passes from overwriting what the forward pass saved for them.

    It holds for the rest of the process, since all models of a class share their compiled code. A
    warm-up, or another run, would otherwise leave code that can take only one pass.
    """
    if not config.donated_buffer:
        return
    config.donated_buffer = False
    # With that setting off, torch would run such code twice without complaint. So none may be
    # left in memory, or come from Inductor's cache on disk, whose key lacks the setting.
    torch.compiler.config.cache_key_tag += "-no-donated-buffers"
    if "torch._inductor.compile_fx" in sys.modules:  # Otherwise it would only import the compiler.
        torch.compiler.reset()

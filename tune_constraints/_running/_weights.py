"""Tensors and a little JSON in one safetensors file. Nothing is ever pickled."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

_NOTES = "__notes__"


def pack(tensors: Mapping[str, Tensor], notes: Any = None) -> bytes:
    if notes is None:
        return save(dict(tensors))
    text = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
    return save({**tensors, _NOTES: text})


def unpack(content: bytes) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the notes. Raises `safetensors.SafetensorError` for a damaged file."""
    tensors = load(content)
    text = tensors.pop(_NOTES, None)
    return tensors, None if text is None else json.loads(text.numpy().tobytes())


def model_weights(model: torch.nn.Module) -> dict[str, Tensor]:
    """The model's state on the CPU, copied because safetensors refuses tied weights."""
    return {k: v.detach().to("cpu", copy=True).contiguous() for k, v in model.state_dict().items()}

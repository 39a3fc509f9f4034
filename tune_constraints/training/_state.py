"""The nested state of a torch optimiser or scheduler as flat tensors, without pickle."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tune_constraints.core import InputError

_STRUCTURE = "structure"


def flatten(state: Mapping[str, object]) -> dict[str, Tensor]:
    """The state's own tensors, numbered, and one more that holds all the rest as JSON.

    Functions in a dict are left out, since building the object again provides them.
    """
    tensors: dict[str, Tensor] = {}

    def encode(value: object, where: str) -> object:
        if isinstance(value, Tensor):
            name = str(len(tensors))
            tensors[name] = value
            return {"tensor": name}
        if isinstance(value, Mapping):
            kept = [(key, item) for key, item in value.items() if not callable(item)]
            pairs = [[encode(key, where), encode(item, f"{where}.{key}")] for key, item in kept]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if isinstance(value, list | tuple):
            items = [encode(item, where) for item in value]
            return {"list" if isinstance(value, list) else "tuple": items}
        if isinstance(value, np.ndarray | np.generic):
            return {"numpy": [value.tolist(), value.dtype.str]}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise InputError(
            f"{where.removeprefix('.')} is a {type(value).__name__}, which a checkpoint cannot "
            "hold. A state_dict may have tensors, numbers, text, lists and dicts."
        )

    text = json.dumps(encode(state, "")).encode()
    return tensors | {_STRUCTURE: torch.frombuffer(bytearray(text), dtype=torch.uint8)}


def unflatten(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The state that `flatten` was given, with copies of its tensors."""

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "tensor":
            return tensors[content].clone()
        if kind == "numpy":
            return np.array(*content)[()]
        if kind in ("list", "tuple"):
            items = [decode(item) for item in content]
            return items if kind == "list" else tuple(items)
        pairs = {decode(key): decode(item) for key, item in content}
        return Counter(pairs) if kind == "counter" else pairs

    return decode(json.loads(tensors[_STRUCTURE].numpy().tobytes()))

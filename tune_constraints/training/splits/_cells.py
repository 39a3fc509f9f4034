"""One example's value in one column, and how such values are put together."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_numbers(value: Any) -> np.ndarray | None:
    """The value as an array, with float64 cut to float32; None unless it is a block of numbers."""
    if _starts_with_text(value):  # NumPy would first widen every text to the longest.
        return None
    try:
        if isinstance(value, Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        array = np.asarray(value)
        if array.dtype == object and array.ndim and isinstance(value, np.ndarray):
            array = np.asarray(array.tolist())
    except (ValueError, TypeError, LookupError):  # Ragged, sparse, or only like a sequence.
        return None
    if array.dtype.kind not in "biuf":
        return None
    return np.asarray(array, dtype=np.float32 if array.dtype == np.float64 else None, order="C")


def padded(rows: Sequence[Tensor], value: int) -> Tensor:
    """The rows as one tensor, with `value` after the end of each along every axis."""
    shape = [max(sizes) for sizes in zip(*(row.shape for row in rows), strict=True)]
    dtype = rows[0].dtype
    if value < 0 and not dtype.is_signed:
        dtype = torch.long
    whole = rows[0].new_full((len(rows), *shape), value, dtype=dtype)
    for place, row in zip(whole, rows, strict=True):
        place[tuple(map(slice, row.shape))] = row
    return whole


def content(value: Any, numbers: np.ndarray | None) -> bytes:
    """Bytes that are equal only for equal values, in any process. `numbers` is `as_numbers`'."""
    if numbers is not None:
        return f"{numbers.dtype.str}{numbers.shape}".encode() + numbers.tobytes()
    return json.dumps(value, sort_keys=True, default=_stand_in).encode()


def _stand_in(value: Any) -> Any:
    numbers = as_numbers(value)
    if numbers is not None:
        return hashlib.sha256(content(value, numbers)).hexdigest()
    if isinstance(value, np.ndarray):
        return value.tolist()
    from datasets.fingerprint import Hasher  # It is slow to import, and seldom needed.

    return Hasher.hash(value)


def _starts_with_text(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(_starts_with_text, value.flat[:1]))
    if isinstance(value, list | tuple):
        return any(map(_starts_with_text, value[:1]))
    return isinstance(value, str | bytes)

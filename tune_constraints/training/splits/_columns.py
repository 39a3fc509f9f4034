"""The columns of a split: plain arrays, single values, and very uneven sequences."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tune_constraints.constraints import PADDING
from tune_constraints.core import InputError

Arrays = dict[str, np.ndarray]

# Padding is left alone up to this many positions, and up to this many times the real ones.
_FREE_POSITIONS = 2**17
_MAX_PADDING_RATIO = 16
_BLOCK_POSITIONS = 2**20


def as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Views of the arrays, without a copy. Nothing may write to them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def as_arrays(values: Mapping[str, Any]) -> Arrays:
    """Contiguous numeric arrays, with float64 cut to float32."""
    if not isinstance(values, Mapping):
        raise InputError(f"expected a dict of arrays, found {type(values).__name__}")
    arrays = {}
    for name, value in values.items():
        try:
            array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        except ValueError:
            raise InputError(f"the rows of {name!r} differ in length; pad them") from None
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name!r} must be an array of numbers, found dtype {array.dtype}")
        dtype = np.float32 if array.dtype == np.float64 else None
        arrays[name] = np.asarray(array, dtype=dtype, order="C")
    return arrays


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
    return json.dumps(value, sort_keys=True, default=_json_default).encode()


def _json_default(value: Any) -> Any:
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


def is_wasteful(lengths: np.ndarray) -> bool:
    """Whether padding sequences of these lengths [n] to the longest would dwarf them."""
    if not len(lengths):
        return False
    padded = len(lengths) * int(lengths.max())
    return padded > max(_FREE_POSITIONS, _MAX_PADDING_RATIO * int(lengths.sum()))


def split_into_even_runs(lengths: np.ndarray, start: int = 0) -> list[slice]:
    """Consecutive runs of the sequences, none of which is wasteful to pad."""
    if not is_wasteful(lengths):
        return [slice(start, start + len(lengths))]
    middle = len(lengths) // 2
    return split_into_even_runs(lengths[:middle], start) + split_into_even_runs(
        lengths[middle:], start + middle
    )


class PackedRows:
    """Stands for an array [n, longest] with -1 on padding, and stores its rows end to end.

    Args:
        values: Every row's real entries, one row after another.
        lengths: How many each row has, [n].
    """

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self._values, self._lengths = values, lengths
        self._starts = lengths.cumsum() - lengths
        self.shape, self.dtype = (len(lengths), int(lengths.max())), values.dtype

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """Rows of the array that it stands for, at its whole width."""
        index = np.arange(len(self))[rows]
        return self.padded(np.atleast_1d(index), self.shape[1]).reshape(*np.shape(index), -1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def padded(self, rows: np.ndarray | slice, width: int = 0) -> np.ndarray:
        """These rows, padded to the longest of them, or to `width` if that is more."""
        lengths = self._lengths[rows]
        padded = np.full((len(lengths), max(width, lengths.max())), PADDING, self.dtype)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = self.values_of(rows)
        return padded

    def values_of(self, rows: np.ndarray | slice) -> np.ndarray:
        """The real entries of these rows, one row after another."""
        lengths = self._lengths[rows]
        shifts = self._starts[rows] - (lengths.cumsum() - lengths)
        return self._values[np.arange(lengths.sum()) + shifts.repeat(lengths)]

    def blocks(self) -> Iterator[np.ndarray]:
        """The array that it stands for, a few rows at a time."""
        size = max(1, _BLOCK_POSITIONS // self.shape[1])
        for start in range(0, len(self), size):
            yield self.padded(slice(start, start + size), self.shape[1])


def blocks_of(array: np.ndarray | PackedRows) -> Iterator[np.ndarray]:
    """An array's rows in order, in as few arrays as memory allows."""
    return array.blocks() if isinstance(array, PackedRows) else iter([array])

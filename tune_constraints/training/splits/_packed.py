"""Sequences so uneven that padding them all to the longest would take most of the memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tune_constraints.constraints import PADDING

# Padding is left alone up to this many positions, and up to this many times the real ones.
_FREE_POSITIONS = 2**17
_MOST_PER_REAL = 16
_BLOCK_POSITIONS = 2**20


def is_wasteful(lengths: np.ndarray) -> bool:
    """Whether padding sequences of these lengths [n] to the longest would dwarf them."""
    if not len(lengths):
        return False
    padded = len(lengths) * int(lengths.max())
    return padded > max(_FREE_POSITIONS, _MOST_PER_REAL * int(lengths.sum()))


def even_runs(lengths: np.ndarray, start: int = 0) -> list[slice]:
    """Consecutive runs of the sequences, none of which is wasteful to pad."""
    if not is_wasteful(lengths):
        return [slice(start, start + len(lengths))]
    middle = len(lengths) // 2
    return even_runs(lengths[:middle], start) + even_runs(lengths[middle:], start + middle)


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

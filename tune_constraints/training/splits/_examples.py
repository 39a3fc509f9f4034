"""Examples that are read one at a time: a map-style data set, or rows that fit no array."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tune_constraints.core import InputError
from tune_constraints.devices._seeding import keeping_generators, seed_globals
from tune_constraints.training.splits._columns import as_numbers, content
from tune_constraints.training.splits._hashes import ColumnHashes

logger = logging.getLogger(__name__)

_CHUNK = 128
"""How many examples a pass over a whole data set holds at once."""


class MapStyle(Protocol):
    """What torch calls a map-style data set."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class _Column:
    """What all the values of a column have in common."""

    is_numeric: bool = True
    is_ragged: bool = False
    dtype: np.dtype | None = None
    shape: tuple[int, ...] | None = None

    def add(self, numbers: np.ndarray | None) -> None:
        if numbers is None or (self.shape is not None and len(self.shape) != numbers.ndim):
            self.is_numeric = False
            return
        if self.shape is None:
            self.shape = numbers.shape
        self.is_ragged |= numbers.shape != self.shape
        # NumPy takes an empty list for floats.
        if numbers.size and (self.dtype is None or numbers.dtype != self.dtype):
            both = np.result_type(numbers.dtype, self.dtype or numbers.dtype)
            self.dtype = np.dtype(np.float32) if both == np.float64 else both

    def gather(self, values: list[Any]) -> Tensor | list[Any]:
        if not self.is_numeric:
            return values
        rows = [np.array(as_numbers(value), dtype=self.dtype) for value in values]
        if self.is_ragged:
            return [torch.from_numpy(row) for row in rows]
        return torch.from_numpy(np.stack(rows))


class Examples:
    """A data set, with what one pass over it showed. Of the values, only gold labels are kept.

    The pass seeds the global generators, so that random augmentation gives it the same examples
    each time.

    Attributes:
        digest: A hash of every value of every example.
        files_digest: A hash of the files that the values name, or empty if none does.
        hashes: A short hash of each value, by column.
        gold: Each example's `y`; empty if they have none.
    """

    @keeping_generators()
    def __init__(self, dataset: MapStyle) -> None:
        self._dataset = dataset
        self._columns: dict[str, _Column] = defaultdict(_Column)
        self.hashes: dict[str, ColumnHashes] = defaultdict(ColumnHashes)
        self.gold: list[Any] = []
        self._warn_unless_repeatable()
        seed_globals("examples")
        digests: dict[str, Any] = defaultdict(hashlib.sha256)
        files: list[bytes] = []
        for chunk in chunks(dataset):
            for name, values in chunk.items():
                files += _hashes_of_files(values)
                for value in values:
                    numbers = as_numbers(value)
                    self._columns[name].add(numbers)
                    digests[name].update(content(value, numbers))
                    self.hashes[name].add(value, numbers)
                    if name == "y":
                        # A copy, or a view would keep the whole example in memory.
                        self.gold.append(value if numbers is None else numbers.copy())
        whole = "".join(f"{name!r}{digests[name].hexdigest()}" for name in sorted(digests))
        self.digest = hashlib.sha256(whole.encode()).hexdigest()
        self.files_digest = hashlib.sha256(b"".join(files)).hexdigest() if files else ""

    def __len__(self) -> int:
        return len(self._dataset)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @property
    def ragged(self) -> set[str]:
        return {name for name, c in self._columns.items() if c.is_numeric and c.is_ragged}

    def read(self, rows: Sequence[int]) -> dict[str, Any]:
        """Each column of these rows: a tensor if its values have one shape, and else a list."""
        values = read_columns(self._dataset, rows)
        return {name: column.gather(values[name]) for name, column in self._columns.items()}

    def column(self, name: str) -> Tensor | list[Any]:
        """One column of all the rows."""
        values = [value for chunk in chunks(self._dataset) for value in chunk[name]]
        return self._columns[name].gather(values)

    def take_gold(self) -> Tensor | list[Any]:
        """`gold` as `read` would give it. It is no longer kept here."""
        values, self.gold = self.gold, []
        return self._columns["y"].gather(values)

    def _warn_unless_repeatable(self) -> None:
        readings = []
        for _ in range(2):
            seed_globals("examples")
            first = read_columns(self._dataset, range(min(len(self), 8)))
            readings.append([content(v, as_numbers(v)) for cells in first.values() for v in cells])
        if readings[0] != readings[1]:
            logger.warning(
                "%s gives other examples each time that it is read, even under one seed, so trials "
                "will not repeat exactly, and resuming may find that the data is different. Draw "
                "from the global generator of torch, NumPy or random, which each epoch seeds.",
                type(self._dataset).__name__,
            )


def chunks(dataset: MapStyle) -> Iterator[dict[str, list[Any]]]:
    """The whole data set in order, as the columns of a few examples at a time."""
    names = None
    for start in range(0, len(dataset), _CHUNK):
        chunk = read_columns(dataset, range(start, min(start + _CHUNK, len(dataset))))
        names = names or list(chunk)
        _require_keys(chunk, names, start)
        yield chunk


def read_columns(dataset: MapStyle, rows: Sequence[int]) -> dict[str, list[Any]]:
    """The values of these examples, by column. A pair stands for `x` and `y`."""
    if read_many := getattr(dataset, "__getitems__", None):
        examples = read_many(list(rows))
    else:
        examples = [dataset[row] for row in rows]
    columns: dict[str, list[Any]] = {}
    for row, example in zip(rows, examples, strict=True):
        named = _named(example, row)
        columns = columns or {name: [] for name in named}
        _require_keys(named, list(columns), row)
        for name, value in named.items():
            columns[name].append(value)
    return columns


def _hashes_of_files(values: Sequence[Any]) -> Iterator[bytes]:
    """Examples that are paths stay equal when the files that `collate` opens are replaced."""
    for value in values:
        if isinstance(value, str | os.PathLike) and os.path.isfile(value):  # noqa: PTH113
            with Path(value).open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _named(example: Any, row: int) -> Mapping[str, Any]:
    if isinstance(example, Mapping):
        return example
    if not isinstance(example, tuple | list):
        return {"x": example}
    if len(example) not in (1, 2):
        raise InputError(
            f"a data set's example must be a dict, a pair (x, y) or x alone, found {len(example)} "
            f"values in row {row}; give them names in a dict"
        )
    return dict(zip("xy", example, strict=False))


def _require_keys(example: Mapping[str, Any], names: list[str], row: int) -> None:
    if example.keys() != set(names):
        raise InputError(
            f"every example of a split needs the same keys, found {list(example)} in row {row} and "
            f"{names} in others"
        )

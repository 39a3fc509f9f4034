"""The examples that two splits share, whatever their labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch

from tune_constraints._seeding import keeping_generators
from tune_constraints.training._batches import Batches
from tune_constraints.training._data import Data, Split
from tune_constraints.training._task import Task
from tune_constraints.training.splits._cells import as_numbers
from tune_constraints.training.splits._hashes import ColumnHashes
from tune_constraints.training.splits._split import examples_hashes

_Columns = dict[str, ColumnHashes]


class Overlap:
    """Compares the splits of some data. Two examples are the same if any of these is equal:

    - their `Data.texts`;
    - all their columns but `y`, apart from padding;
    - their columns of text or, without any, all but their ids, where that is enough to tell
      examples apart. Integers that index `Data.shared` count as what `collate` makes of them.
    """

    def __init__(self, task: Task, data: Data) -> None:
        self._task, self._data = task, data
        self._padding = _padding(data.splits.values())
        self._columns, self._collated = cache(self._read), cache(self._collate)
        self._texts = cache(lambda name: np.array([hash(_hashable(t)) for t in data.texts[name]]))

    @keeping_generators()
    def shared(self, split: str, other: str) -> np.ndarray:
        """For each example of `split`, whether `other` has it too."""
        found = np.zeros(len(self._data.splits[split]), bool)
        for ours, theirs in self._keys(split, other):
            found |= np.isin(ours, theirs)
        return found

    @keeping_generators()
    def repeats_itself(self, split: str) -> bool:
        """Whether over a quarter of its examples repeat an earlier one."""
        keys, _ = next(self._keys(split, split))
        return 4 * len(np.unique(keys)) < 3 * len(keys)

    def _keys(self, split: str, other: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of keys, with one for each example of either split."""
        have_texts = {split, other} <= self._data.texts.keys()
        if have_texts:
            yield self._texts(split), self._texts(other)
        ours, theirs = self._columns(split), self._columns(other)
        common = ours.keys() & theirs.keys()
        if len(common) < min(len(ours), len(theirs)):
            return  # They are examples of different kinds, such as pairs and triples.
        rows = _combined(ours, common), _combined(theirs, common)
        yield rows
        if have_texts:
            return
        if self._data.shared and all(self._are_indices(name, common) for name in (split, other)):
            ours, theirs = self._collated(split), self._collated(other)
        distinct = [len(np.unique(keys)) for keys in rows]
        if names := _telling(ours, theirs, distinct):
            keys = _combined(ours, names), _combined(theirs, names)
            larger = int(np.argmax(distinct))
            if 2 * len(np.unique(keys[larger])) > distinct[larger]:
                yield keys

    def _are_indices(self, split: str, names: Iterable[str]) -> bool:
        arrays = self._data.splits[split].arrays
        return all(name in arrays and arrays[name].dtype.kind in "iu" for name in names)

    def _read(self, name: str) -> _Columns:
        split = self._data.splits[name]
        names = [column for column in split.columns if column != "y"] or ["y"]
        return {
            column: _of_array(split.arrays[column], self._padding.get(column))
            if column in split.arrays
            else examples_hashes(split)[column]
            for column in names
        }

    def _collate(self, name: str) -> _Columns:
        split = self._data.splits[name]
        batches = Batches(self._task, split, self._data.shared, torch.device("cpu"))
        columns = _of_examples(batches.in_order(1))  # One at a time, so that none is padded.
        return {k: own for k, own in columns.items() if k != "y" and len(own.hashes) == len(split)}


def _telling(ours: _Columns, theirs: _Columns, distinct: list[int]) -> list[str]:
    """The columns that say what an example is, and not where it stands, as ids and names do."""
    names = []
    for name in ours.keys() & theirs.keys():
        values = [len(np.unique(own[name].hashes)) for own in (ours, theirs)]
        if values != [1, 1] and not (ours[name].kind == "token" and values == distinct):
            names.append(name)
    if all(ours[name].kind == "token" for name in names):
        return []
    return [name for name in names if ours[name].kind == "text"] or names


def _padding(splits: Iterable[Split]) -> dict[str, tuple[Any, Any]]:
    """For each array that is wider in some splits: its usual first and last value in the widest."""
    found = defaultdict(list)
    for split in splits:
        for name, array in split.arrays.items():
            if array.ndim > 1 and array.size and name not in split.ragged:
                found[name].append(array)
    padding = {}
    for name, arrays in found.items():
        if len({array.shape[1] for array in arrays}) > 1:
            widest = max(arrays, key=lambda array: array.shape[1])
            padding[name] = _commonest(widest[:, 0]), _commonest(widest[:, -1])
    return padding


def _commonest(array: np.ndarray) -> Any:
    values, counts = np.unique(array, return_counts=True)
    return values[counts.argmax()]


def _of_array(array: np.ndarray, padding: tuple[Any, Any] | None) -> ColumnHashes:
    if array.ndim == 1:
        return ColumnHashes.of_scalars(array)
    column = ColumnHashes()
    for row in array if padding is None else (_unpadded(row, *padding) for row in array):
        column.add(row, row)
    return column


def _unpadded(row: np.ndarray, first: Any, last: Any) -> np.ndarray:
    start, end = ((row != value).reshape(len(row), -1).any(1) for value in (first, last))
    return row[np.maximum.accumulate(start) & np.maximum.accumulate(end[::-1])[::-1]]


def _of_examples(examples: Iterable[Mapping[str, Any]]) -> _Columns:
    columns: _Columns = defaultdict(ColumnHashes)
    for example in examples:
        for name, value in example.items():
            columns[name].add(value, as_numbers(value))
    return columns


def _hashable(text: Any) -> Any:
    return tuple(map(_hashable, text)) if isinstance(text, list | tuple) else str(text)


def _combined(columns: _Columns, names: Iterable[str]) -> np.ndarray:
    rows = np.stack([columns[name].hashes for name in sorted(names)], 1)
    return np.fromiter((hash(row.tobytes()) for row in rows), np.int64)

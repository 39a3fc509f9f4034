"""One split of a task's data: reading its rows, joining two, and showing examples as text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from tune_constraints.constraints import PADDING
from tune_constraints.core import InputError
from tune_constraints.devices._seeding import keeping_generators
from tune_constraints.devices._tensors import send
from tune_constraints.training.splits._columns import (
    Arrays,
    PackedRows,
    as_numbers,
    as_tensors,
    is_wasteful,
    padded,
)
from tune_constraints.training.splits._examples import Examples, MapStyle
from tune_constraints.training.splits._hashes import ColumnHashes
from tune_constraints.training.splits._sources import open_source

_JOIN_HINT = "Write Task.join_splits to say how they go together."

_MAX_TEXT_LENGTH = 1000
"""The characters of a text that are kept. A sweep's folder is no copy of a corpus of documents."""


class Split:
    """Named columns with one row per example. `y` holds gold labels, with -1 or -100 on padding.

    A column holds numbers, rows of numbers that may differ in length, or anything else that
    `Task.collate` understands, such as texts.

    Args:
        arrays: A dict of columns, a DataFrame, a list of dicts, a `datasets.Dataset`, or a
            map-style torch `Dataset` of dicts or of pairs (x, y). A torch `Dataset` is read once
            through here, for its labels and its fingerprint, and then a batch at a time. So is a
            `datasets.Dataset` that is large or has a transform.
        groups: The constraint groups that apply to these examples; by default all.
        ragged: Columns to treat as ragged even if these rows happen to have one length.
        lengths: For a dict of columns, the number of positions in each example's output, [n]. `y`
            is then every example's labels end to end, and is padded as it is read. Memory follows
            the sum of the lengths, even if one example is far longer than the rest.

    Attributes:
        arrays: The columns that are held as NumPy arrays. `y` always is, padded if it is ragged,
            unless `lengths` are very uneven: `Predictions.gold` has it in any case.
        columns: The names of all the columns.
        groups: The names of the groups that apply, or None for all.
        ragged: The names of the columns whose rows of numbers may differ in length.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any] | MapStyle,
        groups: Iterable[str] | None = None,
        *,
        ragged: Iterable[str] = (),
        lengths: np.ndarray | None = None,
    ) -> None:
        self.groups = None if groups is None else tuple(groups)
        source = open_source(arrays)
        self._uneven = lengths if lengths is not None and is_wasteful(lengths) else None
        self._lengths, self._packed = lengths, None
        if lengths is not None and isinstance(source, Mapping) and "y" in source:
            gold = _packed_gold(source["y"], lengths)
            if self._uneven is None:
                source = {**source, "y": gold[:]}
            else:
                self._packed = gold
                source = {name: column for name, column in source.items() if name != "y"}
        self.arrays, dataset = (
            _arrays_and_other_rows(source) if isinstance(source, Mapping) else ({}, source)
        )
        self._examples = None if dataset is None else Examples(dataset)
        self.ragged = frozenset(ragged)
        if self._examples is not None:
            self.ragged |= self._examples.ragged
            if self._examples.gold:
                self.arrays["y"] = _gold_array(self._examples)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())) if self._examples is None else self._examples)

    @property
    def columns(self) -> list[str]:
        examples = self._examples.names if self._examples else ()
        return list(dict.fromkeys([*examples, *stored_arrays(self)]))

    def has(self, group: str) -> bool:
        """Whether the named group of constraints applies to these examples."""
        return self.groups is None or group in self.groups

    def take(self, rows: Sequence[int]) -> "Split":
        """A split of these rows alone."""
        if self._examples is None:
            index = np.asarray(rows, dtype=np.int64)
            source: Any = {name: array[index] for name, array in self.arrays.items()}
            if self._uneven is not None:
                if self._packed is not None:
                    source["y"] = self._packed.values_of(index)
                return Split(source, self.groups, lengths=self._uneven[index])
        else:
            source = Subset(_SplitRows(self), list(rows))  # type: ignore[arg-type]
        return Split(source, self.groups, ragged=self.ragged)


def stored_arrays(split: Split) -> dict[str, np.ndarray | PackedRows]:
    """`split.arrays`, with `y` even if it is not held as an array."""
    return {**split.arrays} if split._packed is None else {**split.arrays, "y": split._packed}


def has_gold(split: Split) -> bool:
    return "y" in stored_arrays(split)


def uneven_lengths(split: Split) -> np.ndarray | None:
    """The `lengths` of a split, if they are too uneven to pad to the longest."""
    return split._uneven


def packed_gold(split: Split) -> PackedRows | None:
    return split._packed


def gold_end_to_end(split: Split) -> tuple[np.ndarray, np.ndarray] | None:
    """The `y` and the `lengths` that a labelled split was given, if it was given `lengths`."""
    lengths = split._lengths
    if lengths is None:
        return None
    if split._packed is not None:
        return split._packed.values_of(slice(None)), lengths
    gold = split.arrays["y"]
    return gold[np.arange(gold.shape[1]) < lengths[:, None]], lengths


def examples_digest(split: Split) -> str:
    """A hash of what is not in `split.arrays`; empty if nothing is."""
    return "" if split._examples is None else split._examples.digest


def example_files_digest(split: Split) -> str:
    """A hash of the files that the examples name; empty if they name none."""
    return "" if split._examples is None else split._examples.files_digest


def examples_hashes(split: Split) -> Mapping[str, ColumnHashes]:
    """The hashes of the columns that are not in `split.arrays`."""
    return {} if split._examples is None else split._examples.hashes


def read_rows(split: Split, arrays: Mapping[str, Tensor], rows: Tensor) -> dict[str, Any]:
    """What `Task.collate` gets for `rows`. `arrays` are the split's own, as tensors."""
    index = {device: send(rows, device) for device in {array.device for array in arrays.values()}}
    picked: dict[str, Any] = {k: v.index_select(0, index[v.device]) for k, v in arrays.items()}
    if split._packed is not None:
        picked["y"] = torch.from_numpy(split._packed.padded(rows.numpy()))
    if split._examples is not None:
        picked |= split._examples.read(rows.tolist())
    for name in split.ragged & picked.keys():
        picked[name] = list(picked[name])
    return picked


def whole_columns(split: Split) -> Mapping[str, Any]:
    """What `Predictions.arrays` holds."""
    arrays = as_tensors(split.arrays)
    return arrays if len(arrays) == len(split.columns) else _Columns(split, arrays)


def concatenate_splits(splits: Sequence[Split]) -> MapStyle:
    """The examples of all the splits, as a data set from which to make one split."""
    return ConcatDataset([_SplitRows(split) for split in splits])  # type: ignore[misc]


class _Columns(Mapping[str, Any]):
    """A split's whole columns. One that is not an array is read when it is first asked for."""

    def __init__(self, split: Split, arrays: dict[str, Tensor]) -> None:
        self._names, self._examples, self._packed = split.columns, split._examples, split._packed
        self._read: dict[str, Any] = arrays

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        if name == "y" and self._packed is not None:
            return torch.from_numpy(self._packed[:])
        if name not in self._read:
            assert self._examples is not None
            self._read[name] = self._examples.column(name)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _SplitRows:
    """A split as a map-style data set."""

    def __init__(self, split: Split) -> None:
        self._split = split

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, row: int) -> dict[str, Any]:
        split = self._split
        example = {name: array[row] for name, array in stored_arrays(split).items()}
        if split._examples is not None:
            example |= {name: values[0] for name, values in split._examples.read([row]).items()}
        return example


def _arrays_and_other_rows(columns: Mapping[str, Any]) -> tuple[Arrays, MapStyle | None]:
    """The columns that are blocks of numbers, and the rows of the others if there are any."""
    arrays, others = {}, {}
    for name, column in columns.items():
        if (array := as_numbers(column)) is not None:
            arrays[name] = array
        elif isinstance(column, Iterable) and not isinstance(column, str | bytes | Mapping):
            others[name] = column.tolist() if hasattr(column, "tolist") else list(column)
        else:
            raise InputError(f"{name!r} must have one row per example, found {column!r:.100}")
    rows = {name: len(np.atleast_1d(array)) for name, array in arrays.items()}
    rows |= {name: len(values) for name, values in others.items()}
    if len(set(rows.values())) != 1 or 0 in rows.values():
        raise InputError(f"a split's arrays need one row per example, found rows {rows}")
    if not others:
        return arrays, None
    return arrays, [
        dict(zip(others, row, strict=True)) for row in zip(*others.values(), strict=True)
    ]


def _packed_gold(labels: Any, lengths: np.ndarray) -> PackedRows:
    values = as_numbers(labels)
    if values is None or values.shape != (lengths.sum(),):
        actual = f"{labels!r:.60}" if values is None else f"the shape {list(values.shape)}"
        raise InputError(
            f"with `lengths`, 'y' must be all {lengths.sum()} labels end to end, found {actual}"
        )
    return PackedRows(values, lengths)


def _gold_array(examples: Examples) -> np.ndarray:
    for row, value in enumerate(examples.gold):
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise InputError(
                f"'y' must hold numbers, the indices of labels, found {value!r:.100} in row {row}"
            )
    gold = examples.take_gold()
    if isinstance(gold, Tensor):
        return gold.numpy()
    if "y" not in examples.ragged:
        raise InputError("'y' must have one label in every row, or a list of labels in every row")
    # One long row widens them all, so the labels take no more bytes than they need.
    if not gold[0].is_floating_point() and all(row.long().abs().lt(2**15).all() for row in gold):
        gold = [row.short() for row in gold]
    return padded(gold, PADDING).numpy()


def joined(first: Split, second: Split) -> Split:
    """The examples of `first` and then those of `second`, under the groups of `first`."""
    if set(first.columns) != set(second.columns):
        raise InputError(
            f"splits with the columns {first.columns} and {second.columns} cannot be joined. "
            f"{_JOIN_HINT}"
        )
    if second.groups is not None and (first.groups is None or {*first.groups} - {*second.groups}):
        raise InputError(
            f"only the groups {list(second.groups)} apply to one of the splits, and more to the "
            f"other, so they cannot be joined. {_JOIN_HINT}"
        )
    if all(len(stored_arrays(split)) == len(split.columns) for split in (first, second)):
        return _joined_arrays(first, second)
    whole = Split(concatenate_splits([first, second]), first.groups, ragged=first.ragged)
    if uneven := sorted(whole.ragged - first.ragged):
        raise _shape_mismatch_error(uneven[0])
    return whole


def _joined_arrays(first: Split, second: Split) -> Split:
    columns: dict[str, Any] = {}
    lengths = None
    ours, theirs = gold_end_to_end(first), gold_end_to_end(second)
    if ours and theirs:
        columns["y"], lengths = map(np.concatenate, zip(ours, theirs, strict=True))
    for name in first.columns:
        if name not in columns:
            parts = [np.asarray(stored_arrays(split)[name]) for split in (first, second)]
            columns[name] = _concatenated(name, parts, name in first.ragged)
    return Split(columns, first.groups, ragged=first.ragged, lengths=lengths)


def _concatenated(name: str, parts: list[np.ndarray], is_ragged: bool) -> Any:
    """Join a column's parts. Only `y` can be padded to fit, as no other's padding is known."""
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    if is_ragged:
        return [row for part in parts for row in part]
    if name != "y" or any(part.ndim != 2 or part.dtype.kind == "u" for part in parts):
        raise _shape_mismatch_error(name)
    width = max(part.shape[1] for part in parts)
    return np.concatenate(
        [
            np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=PADDING)
            for part in parts
        ]
    )


def _shape_mismatch_error(name: str) -> InputError:
    return InputError(
        f"the rows of {name!r} have another shape in each split, so they cannot be joined. Pad "
        "both to one width, give rows of their own lengths, or write Task.join_splits."
    )


@keeping_generators()
def readable(split: Split, given: Sequence[Any] | None) -> list[str | list[str] | None]:
    """Each example as one text, or as words. Without any `given`, from the columns of text."""
    if given is not None:
        return list(map(_as_text, given))
    if not (columns := text_columns(split)):
        return [None] * len(split)
    return [_as_text(row[0] if len(row) == 1 else row) for row in zip(*columns, strict=True)]


@keeping_generators()
def text_columns(split: Split) -> list[Sequence[Any]]:
    """The whole of each column that holds texts, or lists of words."""
    first = read_rows(split, {}, torch.zeros(1, dtype=torch.long))
    columns = whole_columns(split)
    return [columns[name] for name, cells in first.items() if _is_text(cells[0])]


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) or (isinstance(cell, list) and set(map(type, cell)) == {str})


def _as_text(value: Any) -> str | list[str]:
    if isinstance(value, list):
        return [_encodable(word) for word in value]
    if isinstance(value, tuple):
        parts = map(_as_text, value)
        return " | ".join(part if isinstance(part, str) else " ".join(part) for part in parts)
    text = _encodable(value)
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "..."


def _encodable(value: Any) -> str:
    return str(value).encode(errors="replace").decode()

"""The forms in which a task may give a split, and which of them are held in memory."""

import sys
from collections.abc import Mapping
from typing import Any

from torch.utils.data import IterableDataset, TensorDataset

from tune_constraints.core import InputError
from tune_constraints.training.splits._columns import as_numbers, content
from tune_constraints.training.splits._examples import MapStyle, chunks, read_columns

MOST_IN_MEMORY = 2**26
"""A `datasets.Dataset` of up to about so many bytes is read once, and a larger one as needed."""


def open_source(source: Any) -> Mapping[str, Any] | MapStyle:
    """The source's columns if they are to be in memory, and else a data set to read from."""
    if isinstance(source, Mapping):
        return source
    if _is_a(source, "pandas", "DataFrame"):
        return _frame_columns(source)
    if isinstance(source, IterableDataset) or not _is_map_style(source):
        raise InputError(
            "a split must be a dict of arrays, a DataFrame, a list of dicts, a datasets.Dataset or "
            f"a torch Dataset with __len__ and __getitem__, found {type(source).__name__}"
        )
    if not len(source):
        raise InputError(f"a split needs examples, found an empty {type(source).__name__}")
    if type(source) is TensorDataset and len(source.tensors) <= 2:
        return dict(zip("xy", source.tensors, strict=False))
    if _is_a(source, "datasets", "Dataset"):
        if source.format["type"] == "custom":  # A transform may augment at random.
            return source
        source = source.with_format(
            None, source.format["columns"], source.format["output_all_columns"]
        )
        if _estimated_bytes(source) > MOST_IN_MEMORY:
            return source
    elif not isinstance(source, list):
        return source
    return read_columns(source, range(len(source)))


def _is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library from which the value cannot have come."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_map_style(source: Any) -> bool:
    if isinstance(source, str | bytes | tuple) or hasattr(source, "dtype"):
        return False
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def _frame_columns(frame: Any) -> dict[str, Any]:
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"the DataFrame has two columns named {twice!r}")
    columns = {}
    for name, column in frame.items():
        values = column.to_numpy()
        if values.dtype.kind not in "biuf" or (name == "y" and column.hasnans):
            values = column.astype(object).where(column.notna(), None).tolist()
        columns[str(name)] = values
    return columns


def _estimated_bytes(dataset: MapStyle) -> float:
    """From the first examples as they are decoded, since images are stored compressed."""
    sizes = [
        sum(len(content(value, as_numbers(value))) for value in values) / len(values)
        for values in next(chunks(dataset)).values()
    ]
    return sum(sizes) * len(dataset)

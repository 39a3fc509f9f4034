"""Two splits as one."""

from typing import Any

import numpy as np

from tune_constraints.constraints import PADDING
from tune_constraints.core import InputError
from tune_constraints.training.splits._split import (
    Split,
    gold_end_to_end,
    one_after_another,
    stored_arrays,
)

_WAY_OUT = "Write Task.join_splits to say how they go together."


def joined(first: Split, second: Split) -> Split:
    """The examples of `first` and then those of `second`, under the groups of `first`."""
    if set(first.columns) != set(second.columns):
        raise InputError(
            f"splits with the columns {first.columns} and {second.columns} cannot be joined. "
            f"{_WAY_OUT}"
        )
    if second.groups is not None and (first.groups is None or {*first.groups} - {*second.groups}):
        raise InputError(
            f"only the groups {list(second.groups)} apply to one of the splits, and more to the "
            f"other, so they cannot be joined. {_WAY_OUT}"
        )
    if all(len(stored_arrays(split)) == len(split.columns) for split in (first, second)):
        return _joined_arrays(first, second)
    whole = Split(one_after_another([first, second]), first.groups, ragged=first.ragged)
    if uneven := sorted(whole.ragged - first.ragged):
        raise _differs_in_shape(uneven[0])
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
    """Of all the columns, only `y` has a padding that is known."""
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    if is_ragged:
        return [row for part in parts for row in part]
    if name != "y" or any(part.ndim != 2 or part.dtype.kind == "u" for part in parts):
        raise _differs_in_shape(name)
    width = max(part.shape[1] for part in parts)
    return np.concatenate(
        [
            np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=PADDING)
            for part in parts
        ]
    )


def _differs_in_shape(name: str) -> InputError:
    return InputError(
        f"the rows of {name!r} have another shape in each split, so they cannot be joined. Pad "
        "both to one width, give rows of their own lengths, or write Task.join_splits."
    )

"""A task's data: plain arrays, so that every trial on a node can share one copy."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tune_constraints.core import InputError

Arrays = dict[str, np.ndarray]


class Split:
    """Named arrays with one row per example. `y` holds the gold labels, with -1 on padding.

    Args:
        groups: The constraint groups that apply to these examples; by default all.

    Attributes:
        arrays: The arrays, as NumPy's.
        groups: The names of the groups that apply, or None for all.
    """

    def __init__(self, arrays: Mapping[str, Any], groups: Iterable[str] | None = None) -> None:
        self.arrays = as_arrays(arrays)
        self.groups = None if groups is None else tuple(groups)
        rows = {name: len(np.atleast_1d(array)) for name, array in self.arrays.items()}
        if len(set(rows.values())) != 1 or 0 in rows.values():
            raise InputError(f"a split's arrays need one row per example, found rows {rows}")

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def has(self, group: str) -> bool:
        """Whether the named group of constraints applies to these examples."""
        return self.groups is None or group in self.groups


SplitLike = Split | Mapping[str, Any]


class Data:
    """What `Task.load` returns. A split may be given as a plain dict of arrays or tensors.

    Args:
        unlabelled: Examples on which only the constraint loss is computed.
        unlabelled_validation: Validation examples that count toward violation only.
        unlabelled_test: Test examples that count toward violation only.
        shared: Arrays that are not one row per example, such as a table of features that the
            splits index, or pretrained weights.
        info: JSON values from which the model and the constraints are built, such as sizes and
            label names. An export stores it.
        digest: Identifies what `shared` was made from. It stands in for those arrays in the
            data's fingerprint, since computed features differ in their last bits between machines.

    Attributes:
        splits: The splits that were given, by the name of their argument.
        shared, info, digest: As given.
    """

    def __init__(
        self,
        train: SplitLike,
        validation: SplitLike,
        test: SplitLike | None = None,
        *,
        unlabelled: SplitLike | None = None,
        unlabelled_validation: SplitLike | None = None,
        unlabelled_test: SplitLike | None = None,
        shared: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        digest: str | None = None,
    ) -> None:
        given = {
            "train": train,
            "validation": validation,
            "test": test,
            "unlabelled": unlabelled,
            "unlabelled_validation": unlabelled_validation,
            "unlabelled_test": unlabelled_test,
        }
        self.splits = {
            name: split if isinstance(split, Split) else Split(split)
            for name, split in given.items()
            if split is not None
        }
        for name in ("train", "validation", "test"):
            if name in self.splits and "y" not in self.splits[name].arrays:
                raise InputError(
                    f"the {name} split needs its gold labels under 'y', found the arrays "
                    f"{list(self.splits[name].arrays)}"
                )
        self.shared = as_arrays(shared or {})
        self.digest = digest
        try:
            self.info: dict[str, Any] = json.loads(json.dumps(info or {}, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(f"Data(info=...) must hold JSON values only: {error}") from None

    def fingerprint(self) -> str:
        """Changes whenever any of the data does."""
        arrays = [split.arrays for split in self.splits.values()]
        return _hash(arrays if self.digest else [*arrays, self.shared], self.digest or "")

    def evaluation_fingerprint(self) -> str:
        """Covers what is measured, however it is encoded: gold labels and numbers of items."""
        splits = {k: split for k, split in self.splits.items() if k not in ("train", "unlabelled")}
        gold = [{"y": split.arrays["y"]} for split in splits.values() if "y" in split.arrays]
        return _hash(gold, json.dumps({name: len(split) for name, split in splits.items()}))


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


def _hash(groups: Iterable[Arrays], text: str) -> str:
    state = hashlib.sha256(text.encode())
    for arrays in groups:
        for name, array in sorted(arrays.items()):
            state.update(f"{name}{array.dtype}{array.shape}".encode())
            state.update(array.data)
    return state.hexdigest()[:16]

"""A task's data: its splits, the arrays that they share, and what identifies them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tune_constraints.core import InputError
from tune_constraints.training.splits._columns import (
    PackedRows,
    as_arrays,
    blocks_of,
)
from tune_constraints.training.splits._examples import MapStyle
from tune_constraints.training.splits._split import (
    Split,
    examples_digest,
    has_gold,
    readable,
    stored_arrays,
)

SplitLike = Split | Mapping[str, Any] | MapStyle

RAGGED = "ragged_columns"
"""The key of `Data.info` that names the ragged columns, so that new inputs are read alike."""


class Data:
    """What `Task.load` returns. A split may be given in any form that `Split` takes.

    Args:
        train: None if there are no labelled examples to train on. `unlabelled` then takes its place
            among the splits, and the supervised loss is 0.
        unlabelled: Examples on which only the constraint loss is computed.
        unlabelled_validation: Validation examples that count toward violation only.
        unlabelled_test: Test examples that count toward violation only.
        shared: Arrays that are not one row per example, such as a table of features that the
            splits index, or pretrained weights.
        info: JSON values from which the model and the constraints are built, such as sizes and
            label names. An export stores it. The names of any ragged columns are added to it, as
            `ragged_columns`.
        digest: Identifies what `shared` was made from. It stands in for those arrays in the
            data's fingerprint, since computed features differ in their last bits between machines.
        texts: By the name of a split, each example as `errors` and the report show it: a text, a
            tuple of texts, or a list with a word for each position. By default, the split's columns
            of text. The sweep's folder keeps those of the validation and test data. Examples with
            equal texts count as the same where splits are compared, by `check` and a refit.

    Attributes:
        splits: The splits that were given, by the name of their argument.
        shared, info, digest, texts: As given.
    """

    def __init__(
        self,
        train: SplitLike | None,
        validation: SplitLike,
        test: SplitLike | None = None,
        *,
        unlabelled: SplitLike | None = None,
        unlabelled_validation: SplitLike | None = None,
        unlabelled_test: SplitLike | None = None,
        shared: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        digest: str | None = None,
        texts: Mapping[str, Sequence[Any]] | None = None,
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
            if name in self.splits and not has_gold(self.splits[name]):
                raise InputError(
                    f"the {name} split needs its gold labels under 'y', found the columns "
                    f"{self.splits[name].columns}"
                )
        if train is None:
            self._train_on_unlabelled()
        self.shared = as_arrays(shared or {})
        self.digest = digest
        self.texts = dict(texts or {})
        for name, split_texts in self.texts.items():
            if name not in self.splits or len(split_texts) != len(self.splits[name]):
                sizes = {key: len(split) for key, split in self.splits.items()}
                raise InputError(
                    f"Data(texts=...) needs one text for each example of a split, found "
                    f"{len(split_texts)} under {name!r}; the splits have {sizes}"
                )
        try:
            self.info: dict[str, Any] = json.loads(json.dumps(info or {}, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(f"Data(info=...) must hold JSON values only: {error}") from None
        # One split's rows may happen to have one length, and `collate` must get them all alike.
        if ragged := frozenset().union(*(split.ragged for split in self.splits.values())):
            self.info[RAGGED] = sorted(ragged)
            for split in self.splits.values():
                split.ragged = ragged

    def _train_on_unlabelled(self) -> None:
        split = self.splits.pop("unlabelled", None)
        if split is None or has_gold(split):
            raise InputError("Data(train=None) needs `unlabelled` examples, which have no 'y'")
        self.splits = {"train": split} | self.splits

    def held_out_texts(self) -> dict[str, list[str | list[str] | None]]:
        """For `validation` and `test`, the texts of the labelled examples and then the rest."""
        texts_by_split = {}
        for split in ("validation", "test"):
            names = [name for name in (split, f"unlabelled_{split}") if name in self.splits]
            texts = [t for name in names for t in readable(self.splits[name], self.texts.get(name))]
            if any(text is not None for text in texts):
                texts_by_split[split] = texts
        return texts_by_split

    def fingerprint(self) -> str:
        """Changes whenever any of the data does."""
        arrays = [stored_arrays(split) for split in self.splits.values()]
        others = "".join(map(examples_digest, self.splits.values()))
        if self.digest:
            return _hash(arrays, self.digest + others)
        return _hash([*arrays, self.shared], others)

    def evaluation_fingerprint(self) -> str:
        """Covers what is measured, however it is encoded: gold labels and numbers of items."""
        splits = {k: split for k, split in self.splits.items() if k not in ("train", "unlabelled")}
        gold = [
            {"y": arrays["y"]} for arrays in map(stored_arrays, splits.values()) if "y" in arrays
        ]
        return _hash(gold, json.dumps({name: len(split) for name, split in splits.items()}))


def _hash(groups: Iterable[Mapping[str, np.ndarray | PackedRows]], text: str) -> str:
    state = hashlib.sha256(text.encode())
    for arrays in groups:
        for name, array in sorted(arrays.items()):
            state.update(f"{name}{array.dtype}{array.shape}".encode())
            for block in blocks_of(array):
                state.update(block.data)
    return state.hexdigest()[:16]

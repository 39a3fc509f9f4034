"""A short hash of each example's value in a column, by which splits are compared."""

import hashlib
from array import array
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from tune_constraints.training.splits._columns import content

Kind = Literal["token", "text", "other"]


@dataclass
class ColumnHashes:
    """Equal numbers get equal hashes, however many bytes a split gives them.

    Attributes:
        kind: What all the values are. A `token` is one integer or one word, as an id is.
    """

    hashes: "array[int]" = field(default_factory=lambda: array("q"))
    kind: Kind = "token"

    @classmethod
    def of_scalars(cls, numbers: np.ndarray) -> "ColumnHashes":
        """What adding each of these numbers would give."""
        return cls(array("q", _bytes(numbers)), "other" if numbers.dtype.kind == "f" else "token")

    def add(self, value: Any, numbers: np.ndarray | None) -> None:
        """Add the next example's value. `numbers` is `as_numbers`'."""
        encoded = content(value, None) if numbers is None else _bytes(numbers)
        is_scalar = numbers is not None and numbers.size == 1
        self.hashes.frombytes(encoded if is_scalar else hashlib.sha256(encoded).digest()[:8])
        self.kind = max(self.kind, _kind(value, numbers), key=get_args(Kind).index)


def _bytes(numbers: np.ndarray) -> bytes:
    return numbers.astype(np.float64).tobytes()


def _kind(value: Any, numbers: np.ndarray | None) -> Kind:
    if numbers is not None:
        return "token" if numbers.size == 1 and numbers.dtype.kind != "f" else "other"
    if isinstance(value, str):
        return "text" if len(value.split(maxsplit=1)) > 1 or not value.isascii() else "token"
    is_words = isinstance(value, list) and all(isinstance(word, str) for word in value)
    return "text" if is_words else "other"

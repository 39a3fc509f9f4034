"""What people can read of a split's examples."""

from collections.abc import Sequence
from typing import Any

import torch

from tune_constraints._seeding import keeping_generators
from tune_constraints.training.splits._split import Split, read_rows, whole_columns

_LONGEST = 1000
"""The characters of a text that are kept. A sweep's folder is no copy of a corpus of documents."""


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
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."


def _encodable(value: Any) -> str:
    return str(value).encode(errors="replace").decode()

"""An export's inputs as the file that its task reads."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tune_constraints._files import scratch_folder
from tune_constraints.core import InputError

Inputs: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any]]


@contextmanager
def as_file(inputs: Inputs) -> Iterator[Path]:
    """The file that is named, or a temporary one with the rows that are given."""
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs).expanduser().absolute()
        if not path.exists():
            raise InputError(f"no such file: {path}")
        yield path
        return
    rows = _rows_of(inputs) if isinstance(inputs, pd.DataFrame) else inputs
    with scratch_folder() as scratch:
        path = Path(scratch, "inputs.jsonl")
        path.write_text("".join(map(_json_line, rows)), encoding="utf-8")
        yield path


def _rows_of(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows in their order, whatever the index, with None for each kind of missing value."""
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"the DataFrame has two columns named {twice!r}")
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _json_line(row: Mapping[str, Any]) -> str:
    if not isinstance(row, Mapping):
        raise InputError(f"each input must be a dict of columns, found {row!r:.80}")
    return json.dumps(dict(row), default=_plain) + "\n"


def _plain(value: Any) -> Any:
    """An array or an image as lists, and anything else, such as a date, as its text."""
    if hasattr(value, "__array_interface__"):
        value = np.asarray(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)

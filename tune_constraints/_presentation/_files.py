"""Writing what the user asked for where they asked for it."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tune_constraints._files import refuse_overwrite, write_atomically
from tune_constraints.core import InputError


def write_file(path: str | os.PathLike[str], content: bytes, inputs: Iterable[object] = ()) -> Path:
    """Write a file whole, making its folder if need be. Returns the path with `~` expanded.

    It never replaces one of the `inputs`, nor a sweep's or an export's own file.
    """
    refuse_overwrite(path, inputs)
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_bytes(content)
        else:
            write_atomically(path.resolve(), content)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    return path


def to_parquet(frame: pd.DataFrame) -> bytes:
    """A Parquet column has one type, so a setting such as `[4, last]` is stored as text."""
    mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]).startswith("mixed")]
    return frame.astype(dict.fromkeys(mixed, "str")).to_parquet(index=False)

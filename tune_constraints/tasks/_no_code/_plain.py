"""Plain files with one text on each line, and text kept beside the predictions on it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tune_constraints._files import detect_format, find_column, numbered_lines, open_text
from tune_constraints.data import Source
from tune_constraints.data._records import naming
from tune_constraints.data._sampling import sample

_NOT_PLAIN = (".csv", ".tsv", ".tab", "conll", "conllu")


def plain_lines(
    source: Source, setting: str, columns: Sequence[str], labelled: Sequence[Source]
) -> list[str] | None:
    """All the file's lines, stripped; None if its name, content or settings make it a table.

    Args:
        columns: The names that would make the first line a header.
        labelled: Sources that have labels, and so are not plain.
    """
    if source.path is None or source.format or source.delimiter or Path(source.path).is_dir():
        return None
    path = Path(source.path)
    if path.name.lower().removesuffix(".gz").endswith(_NOT_PLAIN):
        return None
    if any(other.path == source.path for other in labelled):
        return None
    with naming(setting, [source]):
        if detect_format(path, source.encoding) != "csv":
            return None
        with open_text(path, source.encoding) as text:
            lines = [line.strip() for _, line in numbered_lines(text, path)]
    header = [cell.strip('"') for cell in re.split("[\t,;|]", lines[0] if lines else "")]
    return None if find_column(header, [*columns, *map(str, source.columns.values())]) else lines


def sampled(source: Source, lines: Sequence[str], setting: str) -> list[str]:
    """The lines that are not blank, or as many of them as `source` asks for."""
    with naming(setting, [source]):
        return [lines[at] for at in sample(source, [at for at, line in enumerate(lines) if line])]


def pack(values: Sequence[Any]) -> np.ndarray:
    """Each value as JSON, in uint8 [n, longest]: splits hold only numbers."""
    texts = np.array([json.dumps(value).encode() for value in values])
    return texts.view(np.uint8).reshape(len(texts), -1)


def unpack(rows: Tensor) -> list[Any]:
    return [json.loads(row.tobytes().rstrip(b"\0")) for row in rows.numpy()]

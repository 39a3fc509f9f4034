"""The default input format of an export: JSON Lines with one key for each array."""

import json
from pathlib import Path
from typing import Any

from tune_constraints._files import open_text
from tune_constraints.core import InputError


def read_array_lines(path: Path) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: not JSON ({error})") from None
            if not isinstance(row, dict) or (columns and row.keys() != columns.keys()):
                keys = list(columns) or ["x"]
                raise InputError(f"{path}, line {number}: expected an object with the keys {keys}")
            for key, value in row.items():
                columns.setdefault(key, []).append(value)
    if not columns:
        raise InputError(f"{path} has no inputs")
    return columns

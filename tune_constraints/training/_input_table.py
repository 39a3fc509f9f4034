"""A table of new inputs, for a task that has no reader of its own."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from tune_constraints.core import InputError
from tune_constraints.data.tables._read import Format, detect_format, read_table
from tune_constraints.data.tables._table import Table

_TYPED_FORMATS = ("json", "jsonl", "parquet")


def input_columns(path: Path, input_format: Any = None) -> dict[str, list[Any]]:
    """Each column's values. Where the format has only text, a column of numbers is converted."""
    chosen = input_format or detect_format(path)
    if chosen not in get_args(Format):
        raise InputError(
            f"the task reads tables, not {chosen}: give one of {', '.join(get_args(Format))}, or "
            "write Task.read_inputs"
        )
    table = read_table(path, wanted=(), format=chosen, header=True)
    for index, row in enumerate(table.rows):
        if None in row.values():
            raise InputError(
                f"{table.where(index)}: expected an object with the keys {table.columns}"
            )
    if chosen in _TYPED_FORMATS:
        return {name: [row[name] for row in table.rows] for name in table.columns}
    return {name: _numbers_or_texts(table, name) for name in table.columns}


def _numbers_or_texts(table: Table, name: str) -> list[Any]:
    cells = [row[name] for row in table.rows]
    # Spreadsheets separate cells by semicolons where the decimal mark is a comma.
    numbers = [_number(c.replace(",", ".") if table.delimiter == ";" else c) for c in cells]
    if 2 * numbers.count(None) >= len(numbers):
        return cells
    if None in numbers:
        index = numbers.index(None)
        raise InputError(
            f"{table.where(index)}: {name!r} is {cells[index]!r:.60}, and most of its cells are "
            "numbers. If the column is meant as text, give the inputs as JSON Lines or Parquet."
        )
    return numbers


def _number(cell: str) -> float | None:
    for kind in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(cell)):
                return number
    return None

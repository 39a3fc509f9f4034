"""A table of new inputs, for a task that has no reader of its own."""

from pathlib import Path
from typing import Any, get_args

from tune_constraints._files import Format, Table, detect_format, read_table
from tune_constraints.core import InputError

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
    filled = [cell for cell in cells if cell.strip()]
    for kind in (int, float):
        try:
            numbers = [kind(cell) for cell in filled]
        except ValueError:
            continue
        if numbers and len(numbers) < len(cells):
            empty = next(index for index, cell in enumerate(cells) if not cell.strip())
            raise InputError(f"{table.where(empty)}: {name!r} is empty, and others are numbers")
        return numbers or cells
    return cells

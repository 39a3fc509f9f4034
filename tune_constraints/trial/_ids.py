"""Carrying a column of the input through to the predictions."""

from pathlib import Path
from typing import Any

from tune_constraints._files import read_table
from tune_constraints.core import InputError


def read_ids(path: Path, column: str) -> list[Any]:
    """The column's cells as the file has them, in each row that is not blank."""
    table = read_table(path, wanted=[[column]])
    found = table.find([column])
    assert found is not None
    return [row.get(found) for row in table.rows if not all(map(_is_empty, row.values()))]


def with_ids(rows: list[dict[str, Any]], column: str, ids: list[Any]) -> list[dict[str, Any]]:
    """Each prediction with its id first. Refuses to guess if the two are not one for one."""
    if len(ids) != len(rows):
        raise InputError(
            f"the input has {len(ids)} rows with the column {column!r}, but the task made "
            f"{len(rows)} predictions, so they cannot be matched. Remove any row that has an id "
            "and no input."
        )
    if any(column in row for row in rows):
        raise InputError(f"the predictions have a key {column!r} already; rename the id column")
    return [{column: cell} | row for cell, row in zip(ids, rows, strict=True)]


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())

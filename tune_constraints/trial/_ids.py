"""Carrying a column of the input through to the predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tune_constraints._files import read_table
from tune_constraints.core import InputError, LoadContext
from tune_constraints.data import Accepted, decide_format, input_source


def read_ids(path: Path, column: str, input_format: str | None) -> dict[int, Any]:
    """The column's cells as the file has them, by the index of each row that is not blank."""
    source = input_source(path, LoadContext(input_format=input_format))
    decided = decide_format(source, Accepted(), setting="input").format
    assert decided not in ("conll", "conllu", "text")
    table = read_table(path, wanted=[[column]], format=None if decided == "dataset" else decided)
    found = table.find([column])
    assert found is not None
    rows = enumerate(table.rows)
    return {at: row.get(found) for at, row in rows if not all(map(_is_empty, row.values()))}


def with_ids(
    rows: list[dict[str, Any]], column: str, cells: dict[int, Any], places: Sequence[int]
) -> list[dict[str, Any]]:
    """Each prediction with its id first. Refuses to guess if the two are not one for one.

    Args:
        places: The row at which each input starts, if the task's reader told them.
    """
    ids = list(cells.values())
    if len(places) == len(rows) and cells.keys() >= set(places):
        ids = [cells[at] for at in places]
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

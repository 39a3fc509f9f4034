"""All the rows of one table, under the names of a task's fields."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tune_constraints.core import InputError
from tune_constraints.core._cache import note_columns
from tune_constraints.core._errors import unknown
from tune_constraints.data._cells import Spelling
from tune_constraints.data._datasets import read_dataset
from tune_constraints.data._format import Accepted, Decision, decide_format
from tune_constraints.data._source import INPUT, Source, column_names
from tune_constraints.data.tables._read import read_table
from tune_constraints.data.tables._table import MissingColumnError, Table, numbered

Fields = Mapping[str, Sequence[str]]

_WITH_POSITIONS = ("csv", "tsv", "xlsx")


@dataclass(frozen=True)
class File:
    """What outlives a table's rows: their places, each field's column, and how labels are spelt."""

    places: Table
    columns: dict[str, str]
    spellings: dict[str, Spelling]


def read_rows(
    source: Source,
    decision: Decision,
    fields: Fields,
    optional: Collection[str],
    setting: str,
    self_named: Collection[str] = (),
) -> tuple[File, list[dict[str, Any]]]:
    """Each row as {field: cell}, with None for an `optional` field that the table lacks.

    The source's `label_names` does not apply to the `self_named` fields.
    """
    check_columns(source, fields)
    needed = [field for field in fields if field not in optional or field in source.columns]
    trained = source._trained_columns
    numbers = {field: at for field, at in trained.items() if isinstance(at, int)}
    try:
        table, columns = _table(source, decision, fields, needed)
    except MissingColumnError as error:
        if not numbers.keys() >= set(needed):
            raise InputError(f"{error}. {_advice(decision, needed, setting)}") from None
        given = {field: at for field, at in numbers.items() if field in fields}
        numbered_source = source.model_copy(update={"columns": given})
        table, columns = _table(numbered_source, decision, fields, needed)
    if source.path is not None:
        note_columns(source.path, columns.values())
    spellings = {}
    for field in fields:
        names = None
        if field in columns:
            given_names = None if field in self_named else source.label_names
            names = given_names or dict(enumerate(table.label_names.get(columns[field], ())))
        spellings[field] = Spelling(names or None, source.label_map or {})
    rows = table.rows
    for at, row in enumerate(rows):
        rows[at] = {field: row.get(columns.get(field, "")) for field in fields}
    return File(replace(table, rows=[]), columns, spellings), rows


def columns_of(source: Source, fields: Fields, needed: Sequence[str], setting: str) -> list[str]:
    """The names of all the columns of a table that has the `needed` ones of `fields`."""
    decision = decide_format(source, Accepted(), setting=setting)
    optional = [field for field in fields if field not in needed]
    return list(read_rows(source, decision, fields, optional, setting)[0].places.columns)


def check_columns(source: Source, fields: Collection[str]) -> None:
    """Refuse a key of `columns` that is not a field."""
    for key in source.columns:
        if key not in fields:
            raise InputError(f"columns: {unknown('field', key, fields)}")


def is_empty(cell: Any) -> bool:
    """Whether a cell holds nothing. NaN is how pandas writes a missing one."""
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _table(
    source: Source, decision: Decision, fields: Fields, needed: Sequence[str]
) -> tuple[Table, dict[str, str]]:
    """The table, and the column of each field that it has."""
    names = column_names(source, fields)
    positions = {}
    for field, at in source.columns.items():
        if isinstance(at, int) and decision.format in _WITH_POSITIONS:
            positions[field] = at
        elif isinstance(at, int):
            names[field] = [str(at)]
    wanted = [names[field] for field in needed if field not in positions]
    keep = [name for field in fields if field not in positions for name in names[field]]
    if decision.format == "dataset":
        table = read_dataset(source, wanted, keep)
    else:
        assert source.path is not None
        assert decision.format not in ("conll", "conllu", "text")
        table = read_table(
            source.path,
            wanted=wanted,
            keep=keep,
            format=decision.format,
            delimiter=source.delimiter,
            encoding=source.encoding,
            quotes=source.quotes,
            positions={at: fields[field] for field, at in positions.items()},
            header=source.header,
            sheet=source.sheet,
        )
    names |= {field: [numbered(at)] for field, at in positions.items()}
    return table, {field: column for field in fields if (column := table.find(names[field]))}


def _advice(decision: Decision, needed: Sequence[str], setting: str) -> str:
    is_text = decision.format in ("csv", "tsv")
    if setting == INPUT:
        if is_text and len(needed) == 1:
            return "Name the column so, or set `--input-format text` if each line is one input"
        return "Name the columns so, or as the training data does"
    example = ", ".join(f"{field}: NAME" for field in needed)
    advice = f"Rename the column, or name yours in the sweep file with `columns: {{{example}}}`"
    if decision.format in _WITH_POSITIONS:
        advice += ". If the table has no header row, give each column's number from 0 instead"
    if decision.format == "xlsx":
        advice += ". If the table is on another sheet, set `sheet`"
    if decision.format in ("json", "jsonl"):
        advice += ". Nested keys are not read: from Label Studio, export JSON-MIN or CSV"
    return advice

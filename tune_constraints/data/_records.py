"""The general reader: the fields that a task needs, from the sampled rows of its sources."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tune_constraints._files import MissingColumnError, Table, read_table
from tune_constraints._wording import unknown
from tune_constraints.core import InputError
from tune_constraints.data._cells import as_integer
from tune_constraints.data._datasets import is_saved_dataset, read_dataset
from tune_constraints.data._sampling import sample, taken_by
from tune_constraints.data._source import Source, describe
from tune_constraints.models import content_digest

logger = logging.getLogger(__name__)

Fields = Mapping[str, Sequence[str]]
Keep = Callable[[dict[str, Any]], bool]


@dataclass(frozen=True)
class _File:
    """What outlives a table's rows: their places, and the fields that it had."""

    places: Table
    columns: dict[str, str]
    label_names: dict[str, dict[int, str]]


@dataclass(frozen=True)
class Records:
    """Rows from one or more sources.

    Attributes:
        values: Each field's cells, text without outer spaces. An absent optional field gives None.
        setting: The key in the sweep file that named the sources.
    """

    values: dict[str, list[Any]]
    setting: str
    _origins: list[tuple[_File, int]]

    def __len__(self) -> int:
        return len(self._origins)

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the cells, with integer labels as their names, whatever the file format."""
        return content_digest(
            {
                field: [self._canonical(at, field, cell) for at, cell in enumerate(cells)]
                for field, cells in self.values.items()
            }
        )

    def where(self, index: int) -> str:
        """Name the file and line of a record."""
        file, row = self._origins[index]
        return file.places.where(row)

    def error(self, index: int, message: str) -> InputError:
        """An error about one record, naming the setting, the file and the line."""
        return InputError(f"{self.setting}: {self.where(index)}: {message}")

    def has(self, index: int, field: str) -> bool:
        """Whether a record's file has a column for an optional field."""
        return field in self._origins[index][0].columns

    def label_names(self, index: int, field: str = "label") -> dict[int, str] | None:
        """The names of a record's integer labels, from `label_names` or else from its file."""
        return self._origins[index][0].label_names.get(field)

    def label(self, index: int, field: str, value: Any) -> str:
        """`value` as text, or its name if it is an integer and `label_names` are known."""
        names, number = self.label_names(index, field), as_integer(value)
        if names is None or number is None:
            return str(value if number is None else number).strip()
        if number in names:
            return names[number]
        if str(number) in names.values():
            return str(number)
        known = ", ".join(f"{key} is {name}" for key, name in list(names.items())[:40])
        raise self.error(index, f"label {number} has no name ({known}); set `label_names`")

    def texts(self, field: str) -> list[str]:
        """A field's cells as text, refusing any that is empty or is not text."""
        for at, cell in enumerate(self.values[field]):
            column = self._origins[at][0].columns.get(field, field)
            if cell in (None, "") or cell != cell:  # NaN is how pandas writes a missing cell.
                raise self.error(at, f"{column!r} is empty; fill it in or remove the row")
            if not isinstance(cell, str | int | float):
                raise self.error(at, f"expected text in {column!r}, found {cell!r:.80}")
            if isinstance(cell, str) and not cell.isascii() and re.search("[\ud800-\udfff]", cell):
                raise self.error(at, f"{column!r} has half a surrogate pair: {cell!r:.80}")
        return [str(cell) for cell in self.values[field]]

    def _canonical(self, index: int, field: str, cell: Any) -> Any:
        if isinstance(cell, list):
            return [self._canonical(index, field, item) for item in cell]
        number = as_integer(cell)
        if number is not None:
            return (self.label_names(index, field) or {}).get(number, str(number))
        return "" if cell is None else str(cell)


def read_records(
    sources: Sequence[Source],
    fields: Fields,
    *,
    setting: str,
    optional: Collection[str] = (),
    keep: Keep | None = None,
    labelled: bool = True,
    after: Sequence[Source] = (),
) -> Records:
    """Read, sample and join `sources`.

    Args:
        sources: What to read.
        fields: Each field's accepted column names, the preferred first.
        setting: The key that named the sources, such as "task.data.train", for messages.
        optional: The fields that a source may lack.
        keep: Given a row as {field: cell}, whether it has a usable label. Other rows are dropped
            and counted before sampling.
        labelled: If false, `keep` drops nothing here and only serves to retrace `after`.
        after: Labelled sources, read with the same `fields` and `keep`, whose rows are left out.
    """
    values: dict[str, list[Any]] = {field: [] for field in fields}
    origins: list[tuple[_File, int]] = []

    def labelled_rows(source: Source) -> list[int]:
        return _usable(_read(source, fields, optional)[1], keep)

    with naming(setting, sources):
        for source in sources:
            taken = taken_by(after, source, labelled_rows)
            file, rows = _read(source, fields, optional)
            usable = _usable(rows, keep if labelled else None)
            if dropped := len(_usable(rows, None)) - len(usable):
                message = "%s: dropped %d of the rows of %s for having no gold label"
                logger.info(message, setting, dropped, describe(source))
            chosen = sample(source, usable, taken)
            origins += [(file, at) for at in chosen]
            for field, cells in values.items():
                cells += [rows[at][field] for at in chosen]
    return Records(values, setting, origins)


@contextmanager
def naming(setting: str, sources: Sequence[Source]) -> Iterator[None]:
    """Put `setting` in front of any error from reading `sources`."""
    if not sources:
        raise InputError(f"{setting}: expected at least one file or data set, found none")
    try:
        yield
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error.__cause__


def check_columns(source: Source, fields: Collection[str]) -> None:
    """Refuse a key of `columns` that is not a field."""
    for key in source.columns:
        if key not in fields:
            raise InputError(f"columns: {unknown('field', key, fields)}")


def _read(
    source: Source, fields: Fields, optional: Collection[str]
) -> tuple[_File, list[dict[str, Any]]]:
    check_columns(source, fields)
    accepted = {**fields, **{field: [str(name)] for field, name in source.columns.items()}}
    needed = [field for field in fields if field not in optional or field in source.columns]
    keep = [name for names in accepted.values() for name in names]
    try:
        table = _table(source, [accepted[field] for field in needed], keep)
    except MissingColumnError as error:
        example = ", ".join(f"{field}: NAME" for field in needed)
        raise InputError(
            f"{error}. Rename the column, or name yours in the sweep file with "
            f"`columns: {{{example}}}`"
        ) from None
    columns = {field: found for field in fields if (found := table.find(accepted[field]))}
    label_names = {}
    for field, column in columns.items():
        if names := source.label_names or dict(enumerate(table.label_names.get(column, ()))):
            label_names[field] = names
    rows = table.rows
    for at, row in enumerate(rows):
        rows[at] = {field: _stripped(row.get(columns.get(field, ""))) for field in fields}
    places = Table(table.name, table.columns, [], table.numbers, table.unit)
    return _File(places, columns, label_names), rows


def _table(source: Source, wanted: Sequence[Sequence[str]], keep: Sequence[str]) -> Table:
    if source.path is None or is_saved_dataset(source.path):
        return read_dataset(source, wanted, keep)
    if Path(source.path).is_dir():
        raise InputError(
            f"{source.path}: is a folder that `save_to_disk` did not write. Name its files, or "
            "give it as `hub` with `split`"
        )
    if source.split is not None:
        raise InputError(f"{source.path}: a file has no splits; remove `split`")
    if source.format == "conll":
        raise InputError(f"{source.path}: this task reads tables, not `format: conll`")
    return read_table(
        source.path,
        wanted=wanted,
        keep=keep,
        format=source.format,
        delimiter=source.delimiter,
        encoding=source.encoding,
        quotes=source.quotes,
    )


def _stripped(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell


def _usable(rows: list[dict[str, Any]], keep: Keep | None) -> list[int]:
    filled = (at for at, row in enumerate(rows) if any(c not in (None, "") for c in row.values()))
    return [at for at in filled if keep is None or keep(rows[at])]

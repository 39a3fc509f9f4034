"""CSV and TSV: the header below any title rows, the delimiter, and the rows."""

import importlib.util
import re
from array import array
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tune_constraints._files._text import MAX_LINE, numbered_lines, open_text
from tune_constraints._files.tables._quotes import detect_quotes
from tune_constraints._files.tables._table import (
    Quotes,
    Table,
    Wanted,
    check_row_count,
    find_column,
    is_kept,
    require_columns,
)
from tune_constraints.core import InputError

MAX_TITLE_LINES = 100
_DELIMITERS = ",\t;|"


def _own_csv_parser() -> ModuleType:
    """A second instance of the module behind `csv`, since each instance has one limit on cells.

    Raising that of `csv` itself, even for a moment, would change it for the caller's threads.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_LINE)
    return parser


_csv = _own_csv_parser()


class _Header(NamedTuple):
    number: int
    line: str
    delimiter: str
    cells: list[str]


def read_delimited(
    path: Path,
    wanted: Wanted,
    keep: Collection[str] | None,
    delimiter: str | None,
    encoding: str | None,
    quotes: Quotes | None,
) -> Table:
    """Read delimited text, working out whichever of `delimiter` and `quotes` is not given."""
    with open_text(path, encoding) as text:
        header = _find_header(path, numbered_lines(text, path), wanted, delimiter)
    kept = _kept_columns(path, header, wanted, keep)
    if quotes is None and header.delimiter == "\t":
        with open_text(path, encoding) as text:
            below = islice(numbered_lines(text, path), header.number, None)
            quotes = detect_quotes(str(path), header.line, below, kept)

    rows: list[dict[str, str]] = []
    numbers = array("q")
    with open_text(path, encoding) as text:
        below = islice(numbered_lines(text, path), header.number, None)
        for number, cells in _split(path, below, header, quotes or "csv"):
            if not any(map(str.strip, cells)) or _repeats(cells, header):
                continue
            if len(cells) != len(header.cells) or not header.cells[-1]:
                _check_width(f"{path}, line {number}", cells, header, max(kept, default=0))
            rows.append({column: cells[position] for position, column in kept.items()})
            numbers.append(number)
            check_row_count(str(path), len(rows))
    columns = [cell for cell in header.cells if cell]
    return Table(str(path), columns, rows, numbers, delimiter=header.delimiter)


def _find_header(
    path: Path, lines: Iterator[tuple[int, str]], wanted: Wanted, delimiter: str | None
) -> _Header:
    nearest, most = None, -1
    for number, line in islice(lines, MAX_TITLE_LINES):
        if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', line, re.IGNORECASE):
            delimiter = delimiter or declared[1]
            continue
        readings = [
            _Header(number, line, candidate, _header_cells(line, candidate))
            for candidate in delimiter or _DELIMITERS
        ]
        if not all(any(reading.cells) for reading in readings):
            continue
        for reading in sorted(readings, key=lambda reading: -len(reading.cells)):
            found = sum(find_column(reading.cells, names) is not None for names in wanted)
            if found == len(wanted):
                return reading
            if found > most:
                nearest, most = reading, found
    if nearest is None:
        raise InputError(f"{path}: is empty")
    require_columns(f"{path}, line {nearest.number}", nearest.cells, wanted)
    return nearest


def _header_cells(line: str, delimiter: str) -> list[str]:
    reader = _csv.reader([line[: 2**20]], delimiter=delimiter, skipinitialspace=True)
    cells: list[str] = next(reader, [])
    return [cell.strip() for cell in cells]


def _kept_columns(
    path: Path, header: _Header, wanted: Wanted, keep: Collection[str] | None
) -> dict[int, str]:
    kept = {
        at: name for at, name in enumerate(header.cells) if name and is_kept(name, wanted, keep)
    }
    seen = set()
    for name in kept.values():
        if name in seen:
            raise InputError(f"{path}, line {header.number}: two columns are named {name!r}")
        seen.add(name)
    return kept


def _split(
    path: Path, lines: Iterator[tuple[int, str]], header: _Header, quotes: Quotes
) -> Iterator[tuple[int, list[str]]]:
    if quotes == "literal":
        for number, line in lines:
            yield number, line.rstrip("\n").split(header.delimiter)
        return
    reader = _csv.reader(
        (line for _, line in lines), delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    number = header.number + 1
    try:
        for cells in reader:
            yield number, cells
            number = header.number + reader.line_num + 1
    except _csv.Error as error:
        raise InputError(
            f"{path}, line {number}: a quoted cell is not closed properly ({error}). Double the "
            "quotation marks inside it, or set `quotes: literal` if they are part of the text"
        ) from None


def _repeats(cells: list[str], header: _Header) -> bool:
    """Whether a row is the header again, as in files that were joined."""
    return cells[0].strip() == header.cells[0] and [cell.strip() for cell in cells] == header.cells


def _check_width(place: str, cells: list[str], header: _Header, last_kept: int) -> None:
    width = max(at for at, name in enumerate(header.cells, 1) if name)
    # Editors trim the tabs of empty cells from the end of a line.
    least = last_kept + 1 if header.delimiter == "\t" else width
    if len(cells) < least or any(map(str.strip, cells[width:])):
        hint = f"; is a {header.delimiter!r} in the text not quoted?" if len(cells) > width else ""
        found = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
        raise InputError(
            f"{place}: has {found} where the header on line {header.number} names {width}{hint}"
        )

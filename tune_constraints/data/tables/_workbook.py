"""One sheet of an Excel workbook (.xlsx), with its cells as the CSV of it would have them."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown
from tune_constraints.core._text_files import check_expansion
from tune_constraints.data.tables._grid import MAX_TITLE_LINES, Request, Row, find_grid
from tune_constraints.data.tables._table import Table

# openpyxl has no error of its own for a damaged file. An XML error is a `SyntaxError`.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, SyntaxError)


def is_workbook(path: Path) -> bool:
    """Whether a file is a zip archive with a workbook in it, whatever its name."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def read_workbook(path: Path, request: Request, sheet: str | None) -> Table:
    """Read the named sheet, or else the first that is not hidden."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_expansion(path, size, path.stat().st_size)
        # Its warnings are about styles and extensions, which do not bear on the cells.
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            shown = [
                worksheet.title
                for worksheet in book.worksheets
                if worksheet.sheet_state == "visible"
            ]
            if sheet is not None and sheet not in book.sheetnames:
                raise InputError(f"{path}: {unknown('sheet', sheet, book.sheetnames)}")
            title = sheet or (shown or book.sheetnames)[0]
            table = _read_sheet(f"{path}, sheet {title!r}", book[title], request)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: is not a readable Excel workbook ({error})") from None
    others = [] if sheet else shown[1:]
    return replace(table, skipped=replace(table.skipped, sheets=others))


def _read_sheet(name: str, sheet: Any, request: Request) -> Table:
    sheet.reset_dimensions()  # Some programs declare a size that leaves rows out.
    first = [row for row in islice(_rows(sheet), MAX_TITLE_LINES) if any(map(str.strip, row.cells))]
    width = max((len(row.cells) for row in first), default=0)
    readings = ([_row(row.number, [cell.strip() for cell in row.cells], width)] for row in first)
    grid = find_grid(name, "row", readings, request)
    below = islice(_rows(sheet), grid.rows_above, None)
    return grid.table(_row(row.number, row.cells, width) for row in below)


def _rows(sheet: Any) -> Iterator[Row]:
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield Row(number, [_text(cell) for cell in cells])


def _row(number: int, cells: list[str], width: int) -> Row:
    """A workbook does not store the empty cells at the end of a row."""
    return Row(number, cells + [""] * (width - len(cells)))


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _number(value: float, number_format: str | None) -> str:
    """A number with the zeros that its format adds, so that the code shown as 0117 is not 117."""
    zeros = re.fullmatch(r"(0+)(?:\.(0+))?", number_format or "")
    if zeros is not None:
        shown = f"{value:0{len(zeros[0])}.{len(zeros[2] or '')}f}"
        if float(shown) == value:
            return shown
    return str(value)

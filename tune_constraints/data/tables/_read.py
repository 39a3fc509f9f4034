"""Choosing the reader for a file."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

from tune_constraints.core import InputError
from tune_constraints.core._text_files import open_text
from tune_constraints.data.tables._delimited import read_delimited
from tune_constraints.data.tables._grid import Request
from tune_constraints.data.tables._json import read_json
from tune_constraints.data.tables._parquet import read_parquet
from tune_constraints.data.tables._table import Quotes, Table, Wanted
from tune_constraints.data.tables._workbook import is_workbook, read_workbook

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx"]


def read_table(
    path: str | Path,
    *,
    wanted: Wanted,
    keep: Collection[str] | None = None,
    format: Format | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    quotes: Quotes | None = None,
    positions: Mapping[int, Collection[str]] | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a JSON Lines, JSON, CSV, TSV, Parquet or .xlsx file. Text files may be compressed.

    Args:
        path: The file. Its content decides the format, since names often mislead.
        wanted: For each needed column, its accepted names; `Table.find` tells which it has.
            The header is the first line with all of them, ignoring case and spacing.
        keep: Further columns to hold in memory. None holds them all.
        format: Overrides the detected format.
        delimiter: Overrides the detected comma, tab, semicolon or bar.
        encoding: For text that is not UTF-8 and has no byte-order mark.
        quotes: Overrides how quotation marks are read.
        positions: Columns of CSV, TSV or a workbook to keep by their number from 0, under the name
            that `numbered` gives. Each has the names that a header would usually give it.
        header: Whether the first row is a header, when no column is wanted by name. By default it
            is one only if it has the usual names.
        sheet: The sheet of a workbook; by default the first.

    Raises:
        MissingColumnError: A wanted column is absent.
        InputError: The file is unreadable, too large, ambiguous or has a broken row.
    """
    path = Path(path)
    chosen = format or detect_format(path, encoding)
    if chosen == "parquet":
        return read_parquet(path, wanted, keep)
    if chosen in ("json", "jsonl"):
        return read_json(path, wanted, keep, encoding)
    request = Request(wanted, keep, positions or {}, header)
    if chosen == "xlsx":
        return read_workbook(path, request, sheet)
    if chosen == "tsv" and not delimiter:
        delimiter = "\t"
    return read_delimited(path, request, delimiter, encoding, quotes)


def detect_format(path: str | Path, encoding: str | None = None) -> Format:
    """What a file's first bytes show: "parquet", "xlsx", "json" (with JSON Lines) or else "csv"."""
    path = Path(path)
    try:
        with path.open("rb") as stream:
            signature = stream.read(5)
        if signature == b"PAR1\x15" or path.suffix.lower() == ".parquet":
            return "parquet"
        if signature.startswith(b"PK") and is_workbook(path):
            return "xlsx"
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error})") from None
    with open_text(path, encoding) as text:
        start = text.read(2**16).lstrip()
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the data; run `git lfs pull`")
    named_json = re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name, re.IGNORECASE)
    looks_json = re.match(r'\{\s*["}]|\[\s*[{\]]', start)
    if looks_json or (named_json and re.search(r"^[{\[]", start, re.MULTILINE)):
        return "json"
    return "csv"

"""Telling TSV with literal quotation marks (SNLI, GLUE) from TSV that quotes cells (pandas)."""

import re
from collections.abc import Collection, Iterator

from tune_constraints._files.tables._table import Quotes
from tune_constraints.core import InputError


def detect_quotes(
    name: str, header: str, lines: Iterator[tuple[int, str]], kept: Collection[int]
) -> Quotes:
    """Decide from the `lines` below `header`, refusing to guess if a `kept` column is at stake.

    A writer that quotes cells leaves no mark outside a quoted cell and doubles those inside it,
    so one stray mark shows that they are all literal.
    """
    if '"' in header:
        return "csv"
    width = header.count("\t") + 1
    doubled = False
    doubtful = None
    for number, line in lines:
        if '"' not in line:
            continue
        cells = line.rstrip("\n").split("\t")
        for position, cell in enumerate(cells):
            if '"' not in cell:
                continue
            rest = cell[1:].replace('""', "")
            if not cell.startswith('"') or re.search('".', rest):
                return "literal"
            if not rest.endswith('"'):
                # Left open: a quoted cell that holds a tab or a line break, or a lone mark.
                if len(cells) == width and position == width - 1:
                    cells = next(lines, (0, line))[1].split("\t")
                return "literal" if len(cells) == width else "csv"
            if '""' in cell:
                doubled = True
            elif position in kept and doubtful is None:
                doubtful = f"{name}, line {number}: the marks around {cell[:60]}"
    if doubtful and not doubled:
        raise InputError(
            f"{doubtful} may be part of the text or may only wrap the cell. Set `quotes: literal` "
            "to keep them (SNLI, GLUE) or `quotes: csv` to remove them (spreadsheets, pandas)"
        )
    return "csv" if doubled else "literal"

"""Writing a table to the terminal, to standard output or to a file."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"
    parquet = "parquet"


_SUFFIXES = {
    ".csv": Format.csv,
    ".json": Format.json,
    ".md": Format.markdown,
    ".tex": Format.latex,
    ".parquet": Format.parquet,
    ".txt": Format.table,
}


def choose_format(given: Format | None, output: Path | None) -> Format:
    """The format that was asked for, or else the one that the output's name implies."""
    from tune_constraints.core import InputError

    if given is Format.parquet and output is None:
        raise InputError("--format parquet writes a file: name it with -o")
    if given is not None or output is None:
        return given or Format.table
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"-o {output}: end the name with one of {', '.join(_SUFFIXES)}, or give --format"
        )
    return _SUFFIXES[output.suffix.lower()]


def emit(
    frame: "pd.DataFrame",
    given: Format | None,
    output: Path | None,
    for_people: "list[tuple[str, pd.DataFrame]] | None" = None,
) -> None:
    """Write `frame`. The `table` format shows the titled tables of `for_people` instead."""
    from tune_constraints.analysis.output import _files, _text

    chosen = choose_format(given, output)
    if chosen is Format.parquet:
        assert output is not None
        _files.write_file(output, _files.to_parquet(frame))
    elif chosen is Format.table:
        tables = [plain_table(title, part) for title, part in for_people or [("", frame)]]
        write_text("\n".join(tables), output)
    else:
        write_text(getattr(_text, f"to_{chosen}")(frame), output)


def write_text(text: str, output: Path | None) -> None:
    from tune_constraints.analysis.output._files import write_file

    if output is None:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(text.encode(encoding, "replace").decode(encoding))
    else:
        write_file(output, text.encode())


def plain_table(title: str, frame: "pd.DataFrame") -> str:
    """Aligned columns with a row on each line: never cut or wrapped, and quick at any length."""
    from rich.cells import cell_len

    from tune_constraints.analysis.output._text import cells_of, one_line

    header, rows, align = cells_of(frame)
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    lines = [one_line(title)] if title else []
    for row in (header, ["-" * width for width in widths], *rows):
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = zip(row, gaps, align, strict=True)
        lines.append("  ".join(g + c if side == "r" else c + g for c, g, side in cells).rstrip())
    return "\n".join(lines) + "\n"


def print_table(console: "Console", title: str, frame: "pd.DataFrame") -> None:
    """A short table, folded to the console's width. Nothing in it is read as markup."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from tune_constraints.analysis.output._text import cells_of, one_line

    header, rows, align = cells_of(frame)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, side in zip(header, align, strict=True):
        table.add_column(Text(name), justify="right" if side == "r" else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print()
    console.print(Text(one_line(title), style="bold"))
    console.print(table)

"""Logging how many rows, lines and sheets a reader skipped, and which."""

import logging
from collections.abc import Sequence

from tune_constraints.core import InputError
from tune_constraints.data._source import INPUT, Source
from tune_constraints.data.tables._table import Table

logger = logging.getLogger(__name__)

_MOST_SHOWN = 5


def note_skipped(setting: str, name: str, what: str, places: Sequence[str]) -> None:
    """Count the `places` that were skipped, if any. An input that gets no output is a warning.

    Args:
        name: The file.
        what: What was skipped, with {} where a plural takes its s.
    """
    if places:
        shown = ", ".join(places[:_MOST_SHOWN]) + (", ..." if len(places) > _MOST_SHOWN else "")
        kind = what.format("s" if len(places) > 1 else "")
        level = logging.WARNING if setting == INPUT else logging.INFO
        logger.log(level, "%s: %s: skipped %d %s: %s", setting, name, len(places), kind, shown)


def note_table(
    setting: str, source: Source, table: Table, empty: Sequence[int], blank: bool = True
) -> None:
    """Say what a file has besides its table's rows.

    Args:
        empty: The indices of the rows that have nothing in the columns that are read.
        blank: Whether blank rows were skipped too, and did not serve to separate sentences.
    """
    if empty and not source._skips_empty:
        raise InputError(
            f"{len(empty)} of the rows have no input (the first is row {empty[0]}, from 0), so the "
            "predictions would not line up with the rows. Drop them, or give `id_column`"
        )
    skipped, unit = table.skipped, table.unit
    if not table.has_header:
        logger.info("%s: %s: the first row is data, as columns are numbered", setting, table.name)
    note_skipped(setting, table.name, "other sheet{}", list(map(repr, skipped.sheets)))
    for what, numbers in [
        (f"{unit}{{}} above the header", skipped.titles),
        ("repeated header{}", skipped.headers),
        ("blank row{}", skipped.blank if blank else ()),
    ]:
        note_skipped(setting, table.name, what, [f"{unit} {number}" for number in numbers])
    places = [f"{unit} {table.numbers[at]}" for at in empty]
    if unit == "line":
        places = [f"row {at + 1} ({place})" for at, place in zip(empty, places, strict=True)]
    note_skipped(setting, table.name, "empty row{}", places)

"""The general reader: the fields that a task needs, from the sampled rows of its sources."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tune_constraints.core import InputError
from tune_constraints.core._corrections import refuse_ambiguous
from tune_constraints.data._cells import as_integer, as_number, has_decimal_commas, items_of
from tune_constraints.data._format import Accepted, Decision, decide_format
from tune_constraints.data._notes import note_table
from tune_constraints.data._rows import Fields, File, is_empty, read_rows
from tune_constraints.data._sampling import sample, taken_by
from tune_constraints.data._source import INPUT, Source, describe
from tune_constraints.models import content_digest

logger = logging.getLogger(__name__)

Keep = Callable[[dict[str, Any]], bool]

# SNLI lacks a gold label in under 2% of its rows. Far more suggests that -1 is a class.
_USUAL_SHARE_WITHOUT_GOLD = 0.05


@dataclass(frozen=True)
class Records:
    """Rows from one or more sources.

    Attributes:
        values: Each field's cells, text without outer spaces. An absent optional field gives None.
        setting: The key in the sweep file that named the sources.
    """

    values: dict[str, list[Any]]
    setting: str
    _origins: list[tuple[File, int]]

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
        spelling = self._origins[index][0].spellings.get(field)
        return spelling.names if spelling else None

    def label(self, index: int, field: str, value: Any) -> str:
        """`value` as it is written, unless `label_names` or `label_map` names it otherwise."""
        spelling = self._origins[index][0].spellings.get(field)
        try:
            return spelling.label(value) if spelling else str(value).strip()
        except InputError as error:
            raise self.error(index, str(error)) from None

    def lacks_gold(self, index: int, field: str, value: Any) -> bool:
        """Whether `value` is -1, which marks the absence of a gold label."""
        return self._origins[index][0].spellings[field].lacks_gold(value)

    def texts(self, field: str) -> list[str]:
        """A field's cells as text, refusing any that is empty or is not text."""
        for at, cell in enumerate(self.values[field]):
            column = self._origins[at][0].columns.get(field, field)
            if is_empty(cell):
                raise self.error(at, f"{column!r} is empty; fill it in or remove the row")
            if not isinstance(cell, str | int | float):
                raise self.error(at, f"expected text in {column!r}, found {cell!r:.80}")
            if isinstance(cell, str) and not cell.isascii() and re.search("[\ud800-\udfff]", cell):
                raise self.error(at, f"{column!r} has half a surrogate pair: {cell!r:.80}")
        return [str(cell) for cell in self.values[field]]

    def numbers(self, fields: Sequence[str]) -> list[list[float]]:
        """For each record, the numbers in these fields, with NaN for each that is missing.

        A cell holds a number or a list of them. Anything else is refused.
        """
        decimal_comma: dict[int, bool] = {}
        for at, (file, _) in enumerate(self._origins):
            if not decimal_comma.get(id(file)):
                cells = (self.values[field][at] for field in fields)
                decimal_comma[id(file)] = has_decimal_commas(cells, file.places.delimiter)
        rows: list[list[float]] = []
        for at, (file, _) in enumerate(self._origins):
            rows.append([])
            for field in fields:
                items = items_of(self.values[field][at])
                try:
                    rows[at] += [as_number(item, decimal_comma[id(file)]) for item in items]
                except InputError as error:
                    raise self.error(at, f"in {file.columns[field]!r}, {error}") from None
        return rows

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
    gold: Collection[str] = (),
) -> Records:
    """Read, sample and join `sources`.

    Args:
        sources: What to read.
        fields: Each field's accepted column names, the preferred first.
        setting: The key that named the sources, such as "task.data.train", for messages.
        optional: The fields that a source may lack.
        keep: Given a row as {field: cell}, whether it has a usable label. Other rows are dropped
            and counted before sampling.
        labelled: If false, `keep` and `gold` drop nothing here and only serve to redraw `after`.
        after: Labelled sources, read with the same `fields` and `keep`, whose rows are left out.
        gold: The fields of labels. A row with -1 in one has no gold label, and is dropped likewise.
    """
    values: dict[str, list[Any]] = {field: [] for field in fields}
    origins: list[tuple[File, int]] = []

    def read(source: Source, decision: Decision) -> tuple[File, list[dict[str, Any]]]:
        file, rows = read_rows(source, decision, fields, optional, setting)
        for row in rows:
            row.update({field: cell.strip() for field, cell in row.items() if type(cell) is str})
        return file, rows

    def with_gold(file: File, rows: list[dict[str, Any]]) -> list[int]:
        return [
            at
            for at in _filled(rows)
            if (keep is None or keep(rows[at]))
            and not any(file.spellings[field].lacks_gold(rows[at][field]) for field in gold)
        ]

    def labelled_rows(source: Source) -> list[int]:
        return with_gold(*read(source, decide_format(source, Accepted(), setting=setting)))

    with naming(setting, sources):
        for source in sources:
            decision = decide_format(source, Accepted(), setting=setting)
            decision.announce(setting)
            taken = taken_by(after, source, labelled_rows)
            file, rows = read(source, decision)
            filled = _filled(rows)
            empty = sorted(set(range(len(rows))).difference(filled))
            note_table(setting, source, file.places, empty)
            if labelled and setting != INPUT:  # A trained model refuses a label that it lacks.
                if source.header is None and not file.places.has_header:
                    _refuse_a_likely_header(file, rows, gold)
                for field in gold:
                    _refuse_a_likely_class(file, [rows[at] for at in filled], field)
            usable = with_gold(file, rows) if labelled else filled
            note_lack_of_gold(setting, source, len(filled) - len(usable), len(filled))
            chosen = sample(source, usable, taken)
            if source._found_inputs is not None:
                source._found_inputs(chosen)
            origins += [(file, at) for at in chosen]
            for field, cells in values.items():
                cells += [rows[at][field] for at in chosen]
    return Records(values, setting, origins)


def columns_besides(source: Source, fields: Fields, *, setting: str) -> list[str]:
    """The names of a table's columns that hold none of `fields`, all of which it must have."""
    with naming(setting, [source]):
        decision = decide_format(source, Accepted(), setting=setting)
        file, _ = read_rows(source, decision, fields, (), setting)
    return [name for name in file.places.columns if name and name not in file.columns.values()]


@contextmanager
def naming(setting: str, sources: Sequence[Source]) -> Iterator[None]:
    """Put `setting` in front of any error from reading `sources`."""
    if not sources:
        raise InputError(f"{setting}: expected at least one file or data set, found none")
    try:
        yield
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error.__cause__


def note_lack_of_gold(setting: str, source: Source, dropped: int, total: int) -> None:
    """Count the rows that were dropped for having no gold label, and refuse if that was all."""
    if not dropped:
        return
    if dropped == total:
        key = setting.rpartition(".")[2]
        raise InputError(
            f"{describe(source)}: none of its {total} rows has a gold label (-1 marks a row with "
            f"no gold label, as in a test set whose labels are hidden). Remove `{key}`, or give it "
            "a file with labels"
        )
    message = "%s: dropped %d of the rows of %s for having no gold label"
    if dropped <= _USUAL_SHARE_WITHOUT_GOLD * total:
        logger.info(message, setting, dropped, describe(source))
    else:
        advice = ". If -1 is a class, name it, as in `label_map: {-1: negative}`"
        logger.warning(message + advice, setting, dropped, describe(source))


def _refuse_a_likely_class(file: File, rows: list[dict[str, Any]], field: str) -> None:
    """Among unnamed numbers, -1 may be a class: if it is common, or mirrors a positive one."""
    spelling = file.spellings[field]
    if spelling.names or any(as_integer(label) != -1 for label in spelling.renamed):
        return
    cells = Counter(str(row[field]) for row in rows if not is_empty(row[field]))
    lacking = Counter({cell: n for cell, n in cells.items() if spelling.lacks_gold(cell)})
    others = cells - lacking
    numbers = Counter({cell: n for cell, n in others.items() if as_integer(cell) is not None})
    if not lacking or 2 * numbers.total() <= others.total():
        return
    values = set(map(as_integer, numbers))
    if lacking.total() > _USUAL_SHARE_WITHOUT_GOLD * len(rows) or values == {1} or -2 in values:
        refuse_ambiguous(
            f"{file.places.name}: in {file.columns[field]!r}, {lacking.total()} of {len(rows)} "
            "labels are -1, and the others are numbers too. If -1 is a class, name it, as in "
            f"`label_map: {{{min(lacking)!r}: no}}`. If it means no gold label, name the others "
            "with `label_names`, or remove those rows"
        )


def _refuse_a_likely_header(file: File, rows: list[dict[str, Any]], gold: Collection[str]) -> None:
    """Where labels repeat, a word that only the first row has is probably its column's name."""
    for field in gold:
        first, *rest = (str(row[field]) for row in rows)
        others = set(rest)
        is_word = re.fullmatch(r"[^\W\d][\w ]*", first)
        if is_word and 0 < 2 * len(others) <= len(rest) and not any(first in x for x in others):
            refuse_ambiguous(
                f"{file.places.name}: only the first row has the label {first!r:.80}. If that row "
                "is a header, set `header: true`; if not, `header: false`"
            )
            return


def _filled(rows: list[dict[str, Any]]) -> list[int]:
    return [at for at, row in enumerate(rows) if not all(map(is_empty, row.values()))]

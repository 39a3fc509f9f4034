"""A table's records and their labels, however the table writes them."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from tune_constraints.core import InputError
from tune_constraints.core._corrections import refuse_ambiguous
from tune_constraints.data import Records, Source, as_integer, as_list, read_records
from tune_constraints.tasks._classification._options import ClassificationOptions

logger = logging.getLogger(__name__)


_SEPARATORS = "|;,"
# doccano's separator. Names such as C# and FOOD#PRICE have it too, so it needs more evidence.
_HASH = "#"
_BRACKETS = ("[]", "{}")
_ANY_SEPARATOR = re.compile(r"\s*[|;,#/+&\s]\s*")
_FLAG_WORDS = {"0", "1", "0.0", "1.0"}

_LABEL_NAMES = ("label", "labels", "class", "category")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


def listed(cell: Any) -> list[Any] | None:
    """The items of a cell that is a list, or Label Studio's `{"choices": [...]}`."""
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict) and cell.keys() == {"choices"}:
        cell = cell["choices"]
    return as_list(cell)


class LabelSets:
    """Splits the cells of one data set, all at the same separator.

    Args:
        cells: The label cells of every labelled split.
        whole: Names that are never split.
        separator: By default the first of `|`, `;` and `,` that occurs outside those names.
    """

    def __init__(self, cells: Iterable[Any], whole: Iterable[str], separator: str | None) -> None:
        self._unsplittable = {name.casefold() for name in whole}
        self._longest = max(map(len, self._unsplittable), default=0)
        texts = {cell for cell in cells if isinstance(cell, str)}
        self._text_cells = sorted(cell for cell in texts if listed(cell) is None)
        self._is_given = separator is not None
        self._separator = separator or self._find_separator()

    def report(self, multi_label: bool) -> None:
        """Say how cells are split. If they are not, refuse those that look like sets."""
        example = self._example(self._separator) if self._separator else None
        if example and not multi_label:
            refuse_ambiguous(
                f"task.data: a cell such as {example!r:.80} may be one label or several. Set "
                "`multi_label: true` for several, or `multi_label: false` for one"
            )
        elif example and not self._is_given:
            level = logging.WARNING if self._separator == _HASH else logging.INFO
            message = "%r seems to part labels, so cells such as %r are split (see `separator`)"
            logger.log(level, message, self._separator, example)
        elif multi_label and not self._separator and (example := self._example(_HASH)):
            message = "Labels such as %r count as one; if '#' parts labels, set `separator: '#'`"
            logger.warning(message, example)

    def report_unsplit(self, labels: Iterable[str], multi_label: bool) -> None:
        """Warn of a label that consists of other labels, with a mark that `report` passed over."""
        names = {label.casefold(): label for label in labels}
        known = names.keys() | self._unsplittable
        for folded, label in sorted(names.items()):
            if folded in self._unsplittable or (not multi_label and self._separator in set(label)):
                continue
            parts = _ANY_SEPARATOR.split(folded)
            if len(parts) > 1 and known.issuperset(parts):
                mark = _ANY_SEPARATOR.findall(label)[0].strip() or " "
                logger.warning(
                    "The label %r looks like a set of labels, and counts as one. If %r parts "
                    "labels, set `separator: %r`; if not, list the labels under `labels`",
                    label,
                    mark,
                    mark,
                )
                return

    def labels(self, records: Records, at: int) -> list[str]:
        """The labels that apply to a record."""
        cell = records.values["label"][at]
        items = listed(cell)
        if isinstance(cell, str) and cell.casefold() in self._unsplittable:
            items = [cell]
        elif items is None and isinstance(cell, str):
            items = [None] if _is_markup(cell) else [*self._split(cell, self._separator)]
        elif items is None:
            items = [] if cell is None or cell != cell else [cell]
        if not all(isinstance(item, str | int | float) for item in items):
            raise records.error(
                at,
                f"expected a list of label names, found {cell!r:.80}. Write them as a JSON list, "
                'such as ["a", "b"], or with a separator, such as a|b',
            )
        written = [str(item).strip() for item in items]
        if set(written) <= _FLAG_WORDS and len(set(written)) < len(written):
            raise records.error(
                at,
                f"expected the labels that apply, found the flags {cell!r:.80}. List their names, "
                "or give each label a column and set `label_columns`",
            )
        known = (name for name in written if name and not records.lacks_gold(at, "label", name))
        return [records.label(at, "label", name) for name in known]

    def _find_separator(self) -> str | None:
        marks = [
            mark
            for mark in _SEPARATORS
            if any(len(self._split(cell, mark)) > 1 for cell in self._text_cells)
        ]
        if marks:
            return next(filter(self._occurs_between_names, marks), marks[0])
        alone = {cell.casefold() for cell in self._text_cells} | self._unsplittable
        split = (self._split(cell, _HASH) for cell in self._text_cells)
        sets = [parts for parts in split if len(parts) > 1]
        if all(map(all, sets)) and any(p.casefold() in alone for parts in sets for p in parts):
            return _HASH
        return None

    def _occurs_between_names(self, mark: str) -> bool:
        names = sorted((name for name in self._unsplittable if mark in name), key=len, reverse=True)
        for cell in self._text_cells:
            rest = cell.casefold()
            for name in names:
                rest = rest.replace(name, "")
            if mark in rest:
                return True
        return False

    def _example(self, mark: str) -> str | None:
        for cell in self._text_cells:
            if sum(map(bool, self._split(cell, mark))) > 1:
                return cell
        return None

    def _split(self, cell: str, mark: str | None) -> Sequence[str]:
        """The names between the marks, taking the longest whole name at each place."""
        pieces = cell.split(mark) if mark else [cell]
        names, start = [], 0
        while start < len(pieces):
            end = start + 1
            for stop in range(start + 2, len(pieces) + 1):
                joined = (mark or "").join(pieces[start:stop]).strip()
                if len(joined) > self._longest:
                    break
                if joined.casefold() in self._unsplittable:
                    end = stop
            names.append((mark or "").join(pieces[start:end]).strip())
            start = end
        return names


def _is_markup(cell: str) -> bool:
    """Whether a cell is printed data that is no list of names, and would split into scraps."""
    if cell.startswith(("('", '("')):
        return cell.endswith(")")
    is_bracketed = cell[:1] + cell[-1:] in _BRACKETS and cell[-1] not in cell[:-1]
    return (is_bracketed and "," in cell) or cell.startswith(('{"', "{'", "[{", "[[", '["', "['"))


@dataclass(frozen=True)
class InputFields:
    """The fields that hold an example's input, each with the names that its column may have."""

    names: Mapping[str, Sequence[str]]
    optional: Collection[str] = ()

    def also_as_in_training(self, options: ClassificationOptions) -> Self:
        """These fields, whose columns may also have the names that the training data gives them."""
        names = dict(self.names)
        for source in options.sources(())["train"]:
            for field, column in source.columns.items():
                if field in names and isinstance(column, str):
                    names[field] = (column, *names[field])
        return replace(self, names=names)


class Examples(NamedTuple):
    """The records of each labelled split, and the label names of each record."""

    records: dict[str, Records]
    names: dict[str, list[list[str]]]
    multi_label: bool


def read_examples(
    options: ClassificationOptions,
    inputs: InputFields,
    head: Any | None,
    known: Collection[str] = (),
) -> Examples:
    """Read every labelled split.

    Args:
        head: The configuration of a model whose trained head is kept.
        known: The label names that the head, `labels` or a hierarchy spells, and are never split.
    """
    sources = options.sources(["label"])
    sources.pop("unlabelled", None)
    records = {
        name: read_with_labels(options, inputs, part, f"task.data.{name}")
        for name, part in sources.items()
    }
    cells = [cell for part in records.values() for cell in _label_cells(options, part)]
    multi_label = _is_multi_label(options, head, cells)
    renamed = _renamed(source for part in sources.values() for source in part)
    sets = LabelSets(cells, [*known, *renamed], options.separator)
    names = {name: _names(part, options, multi_label, sets) for name, part in records.items()}
    if (multi_label or options.multi_label is None) and not options.label_columns:
        sets.report(multi_label)
        sets.report_unsplit({x for rows in names.values() for r in rows for x in r}, multi_label)
    return Examples(records, names, multi_label)


def read_labelled(
    options: ClassificationOptions,
    inputs: InputFields,
    source: Source,
    labels: Sequence[str],
    multi_label: bool,
) -> tuple[Records, list[list[str]]]:
    """The records of a new file, and the label names of each, for a model that has `labels`."""
    records = read_with_labels(options, inputs, [source], "input")
    cells = _label_cells(options, records)
    sets = LabelSets(cells, [*labels, *_renamed([source])], options.separator)
    return records, _names(records, options, multi_label, sets)


def read_with_labels(
    options: ClassificationOptions, inputs: InputFields, sources: Sequence[Source], setting: str
) -> Records:
    gold = label_fields(options)
    fields = {**inputs.names, **gold}
    return read_records(sources, fields, setting=setting, optional=inputs.optional, gold=gold)


def read_unlabelled(
    options: ClassificationOptions, inputs: InputFields, sources: Sequence[Source], setting: str
) -> Records:
    """Records whose labels, if they have any, serve only to leave out the training data's rows."""
    gold = label_fields(options)
    return read_records(
        sources,
        {**inputs.names, **gold},
        setting=setting,
        optional=[*inputs.optional, *gold],
        labelled=False,
        gold=gold,
    )


def label_fields(options: ClassificationOptions) -> dict[str, Sequence[str]]:
    if options.label_columns:
        return {name: [name] for name in options.label_columns}
    return {"label": _LABEL_NAMES}


def _label_cells(options: ClassificationOptions, records: Records) -> list[Any]:
    return [] if options.label_columns else records.values["label"]


def _renamed(sources: Iterable[Source]) -> list[str]:
    """The labels that `label_map` and `label_names` spell."""
    names: list[str] = []
    for source in sources:
        names += [*(source.label_map or {}), *(source.label_names or {}).values()]
    return names


def _names(
    records: Records, options: ClassificationOptions, multi_label: bool, sets: LabelSets
) -> list[list[str]]:
    """Each record's label names."""
    rows = range(len(records))
    if options.label_columns:
        return [_flagged(records, at, options.label_columns) for at in rows]
    if multi_label:
        return [sets.labels(records, at) for at in rows]
    return [[records.label(at, "label", label)] for at, label in enumerate(records.texts("label"))]


def _is_multi_label(options: ClassificationOptions, head: Any | None, cells: list[Any]) -> bool:
    trained_for = getattr(head, "problem_type", None)
    multi_label = options.multi_label
    if multi_label is None:
        multi_label = (
            options.implies_multi_label
            or trained_for == "multi_label_classification"
            or any(listed(cell) is not None for cell in cells)
        )
    needed = f"{'multi' if multi_label else 'single'}_label_classification"
    if trained_for not in (None, needed):
        raise InputError(
            f"task.model: its head was trained for {trained_for}, and this task is {needed}. Set "
            "`keep_head: false` for a new head"
        )
    return multi_label


def _flagged(records: Records, at: int, columns: Sequence[str]) -> list[str]:
    names = []
    for column in columns:
        cell = records.values[column][at]
        number = as_integer(cell)
        flag = "" if cell is None or cell != cell else str(cell if number is None else number)
        if number == -1:  # The row was kept, so `label_map` says what -1 stands for.
            flag = records.label(at, column, cell)
        if flag.lower() not in _FLAGS:
            raise records.error(at, f"expected 0 or 1 in {column!r}, found {cell!r:.80}")
        if _FLAGS[flag.lower()]:
            names.append(column)
    return names

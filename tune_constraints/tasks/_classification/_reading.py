"""Texts and their labels, however the table writes them."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tune_constraints.core import InputError
from tune_constraints.data import (
    Records,
    Source,
    as_integer,
    as_list,
    read_plain_lines,
    read_records,
)
from tune_constraints.models import Text
from tune_constraints.tasks._classification._options import FIELDS, ClassificationOptions

logger = logging.getLogger(__name__)

_SEPARATORS = "|;,"
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


class Examples(NamedTuple):
    """Each split's texts, and the label names of each text in the labelled splits."""

    texts: dict[str, list[Text]]
    names: dict[str, list[list[str]]]
    multi_label: bool


def read_examples(options: ClassificationOptions, head: Any | None) -> Examples:
    """Read every split. `head` is the configuration of a model whose trained head is kept."""
    sources = options.sources(["label"])
    unlabelled = sources.pop("unlabelled", None)
    records = {
        name: read_records(
            part, _fields(options), setting=f"task.data.{name}", optional=["text_pair"]
        )
        for name, part in sources.items()
    }
    texts = {name: _texts(part) for name, part in records.items()}
    if unlabelled is not None:
        setting = "task.data.unlabelled"
        texts["unlabelled"] = read_texts(options, unlabelled, setting, after=sources["train"])
    for name, own in texts.items():
        require_alike(own, isinstance(texts["train"][0], tuple), f"task.data.{name}")
    cells = [cell for part in records.values() for cell in part.values.get("label", ())]
    multi_label = _is_multi_label(options, head, cells)
    plain = {cell for cell in cells if isinstance(cell, str) and as_list(cell) is None}
    found = next((mark for mark in _SEPARATORS if any(mark in cell for cell in plain)), None)
    if found and not multi_label and options.multi_label is None:
        message = "Labels such as %r count as one; if they are lists, set `multi_label: true`"
        logger.warning(message, min(cell for cell in plain if found in cell))
    names = {name: _names(part, options, multi_label, found) for name, part in records.items()}
    return Examples(texts, names, multi_label)


def read_labelled(
    options: ClassificationOptions, source: Source, labels: Sequence[str], multi_label: bool
) -> tuple[list[Text], list[list[str]]]:
    """The texts of a new file, and the label names of each, for a model that has `labels`."""
    records = read_records([source], _fields(options), setting="input", optional=["text_pair"])
    cells = records.values.get("label", ())
    plain = {cell for cell in cells if isinstance(cell, str) and as_list(cell) is None}
    marks = (mark for mark in _SEPARATORS if not any(mark in label for label in labels))
    found = next((mark for mark in marks if any(mark in cell for cell in plain)), None)
    return _texts(records), _names(records, options, multi_label, found)


def _names(
    records: Records, options: ClassificationOptions, multi_label: bool, separator: str | None
) -> list[list[str]]:
    """Each record's label names. `separator` is the one that was found, if none was set."""
    rows = range(len(records))
    if options.label_columns:
        return [_flagged(records, at, options.label_columns) for at in rows]
    if multi_label:
        return [_listed(records, at, options.separator or separator) for at in rows]
    return [[records.label(at, "label", label)] for at, label in enumerate(records.texts("label"))]


def read_texts(
    options: ClassificationOptions,
    sources: Sequence[Source],
    setting: str,
    after: Sequence[Source] = (),
) -> list[Text]:
    """Texts without labels, from tables or from plain files with one on each line."""
    fields = _fields(options)
    for source in options.sources(())["train"]:  # Its names for the columns are accepted too.
        for field in source.columns.keys() & {"text", "text_pair"}:
            fields[field] = (str(source.columns[field]), *fields[field])
    texts: list[Text] = []
    for source in sources:
        lines = read_plain_lines(source, setting=setting, columns=fields["text"], after=after)
        if lines is not None:
            texts += lines
        else:
            optional = fields.keys() - {"text"}
            records = read_records(
                [source], fields, setting=setting, optional=optional, after=after
            )
            texts += _texts(records)
    return texts


def require_alike(texts: Sequence[Text], pairs: bool, setting: str) -> None:
    if any(isinstance(text, tuple) != pairs for text in texts):
        raise InputError(
            f"{setting}: the training data has {'a' if pairs else 'no'} `text_pair` column, so "
            f"expected {'pairs of' if pairs else 'single'} texts here too"
        )


def _fields(options: ClassificationOptions) -> dict[str, Sequence[str]]:
    if options.label_columns is None:
        return dict(FIELDS)
    inputs: Mapping[str, Sequence[str]] = {field: FIELDS[field] for field in ("text", "text_pair")}
    return {**inputs, **{name: [name] for name in options.label_columns}}


def _texts(records: Records) -> list[Text]:
    if any(records.has(at, "text_pair") for at in range(len(records))):
        return list(zip(records.texts("text"), records.texts("text_pair"), strict=True))
    return list(records.texts("text"))


def _is_multi_label(options: ClassificationOptions, head: Any | None, cells: list[Any]) -> bool:
    trained_for = getattr(head, "problem_type", None)
    multi_label = options.multi_label
    if multi_label is None:
        multi_label = (
            options.implies_multi_label
            or trained_for == "multi_label_classification"
            or any(as_list(cell) is not None for cell in cells)
        )
    needed = f"{'multi' if multi_label else 'single'}_label_classification"
    if trained_for not in (None, needed):
        raise InputError(
            f"task.model: its head was trained for {trained_for}, and this task is {needed}. Set "
            "`keep_head: false` for a new head"
        )
    return multi_label


def _listed(records: Records, at: int, separator: str | None) -> list[str]:
    cell = records.values["label"][at]
    items = as_list(cell)
    if items is None and isinstance(cell, str):
        items = cell.split(separator) if separator else [cell]
    elif items is None:
        items = [] if cell is None or cell != cell else [cell]
    if not all(isinstance(item, str | int | float) for item in items):
        raise records.error(at, f"expected a list of label names, found {cell!r:.80}")
    numbers = [as_integer(item) for item in items]
    if set(numbers) <= {0, 1} and len(set(numbers)) < len(numbers):
        raise records.error(
            at,
            f"expected the labels that apply, found the flags {cell!r:.80}. List their names, or "
            "give each label a column and set `label_columns`",
        )
    return [records.label(at, "label", item) for item in items if str(item).strip()]


def _flagged(records: Records, at: int, columns: Sequence[str]) -> list[str]:
    names = []
    for column in columns:
        cell = records.values[column][at]
        number = as_integer(cell)
        flag = "" if cell is None or cell != cell else str(cell if number is None else number)
        if flag.lower() not in _FLAGS:
            raise records.error(at, f"expected 0 or 1 in {column!r}, found {cell!r:.80}")
        if _FLAGS[flag.lower()]:
            names.append(column)
    return names

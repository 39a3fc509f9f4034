"""Texts and their labels, however the table writes them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tune_constraints.core import InputError
from tune_constraints.data import Records, Source, as_integer, read_plain_lines, read_records
from tune_constraints.models import Text
from tune_constraints.tasks._classification._label_sets import LabelSets, listed
from tune_constraints.tasks._classification._options import FIELDS, ClassificationOptions

INPUT_FIELDS = ("text", "text_pair")

_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


class Examples(NamedTuple):
    """Each split's texts, and the label names of each text in the labelled splits."""

    texts: dict[str, list[Text]]
    names: dict[str, list[list[str]]]
    multi_label: bool


def read_examples(
    options: ClassificationOptions, head: Any | None, known: Collection[str] = ()
) -> Examples:
    """Read every split.

    Args:
        head: The configuration of a model whose trained head is kept.
        known: The label names that the head, `labels` or a hierarchy spells, and are never split.
    """
    sources = options.sources(["label"])
    unlabelled = sources.pop("unlabelled", None)
    records = {name: _read(options, part, f"task.data.{name}") for name, part in sources.items()}
    texts = {name: _texts(part) for name, part in records.items()}
    if unlabelled is not None:
        texts["unlabelled"] = read_texts(options, unlabelled, "task.data.unlabelled")
    for name, own in texts.items():
        require_alike(own, isinstance(texts["train"][0], tuple), f"task.data.{name}")
    cells = [cell for part in records.values() for cell in part.values.get("label", ())]
    multi_label = _is_multi_label(options, head, cells)
    renamed = _renamed(source for part in sources.values() for source in part)
    sets = LabelSets(cells, [*known, *renamed], options.separator)
    names = {name: _names(part, options, multi_label, sets) for name, part in records.items()}
    if (multi_label or options.multi_label is None) and not options.label_columns:
        sets.report(multi_label)
        sets.report_unsplit({x for rows in names.values() for r in rows for x in r}, multi_label)
    return Examples(texts, names, multi_label)


def read_labelled(
    options: ClassificationOptions, source: Source, labels: Sequence[str], multi_label: bool
) -> tuple[list[Text], list[list[str]]]:
    """The texts of a new file, and the label names of each, for a model that has `labels`."""
    records = _read(options, [source], "input")
    cells = records.values.get("label", ())
    sets = LabelSets(cells, [*labels, *_renamed([source])], options.separator)
    return _texts(records), _names(records, options, multi_label, sets)


def read_texts(
    options: ClassificationOptions, sources: Sequence[Source], setting: str
) -> list[Text]:
    """Texts without labels, from tables or from plain files with one on each line."""
    fields = _fields(options)
    for source in options.sources(())["train"]:  # Its names for the columns are accepted too.
        for field, column in source.columns.items():
            if field in INPUT_FIELDS and isinstance(column, str):
                fields[field] = (column, *fields[field])
    texts: list[Text] = []
    for source in sources:
        lines = read_plain_lines(source, setting=setting, columns=fields["text"])
        if lines is not None:
            texts += lines
        else:
            records = read_records(
                [source],
                fields,
                setting=setting,
                optional=fields.keys() - {"text"},
                labelled=False,
                gold=options.label_columns or ["label"],
            )
            texts += _texts(records)
    return texts


def require_alike(texts: Sequence[Text], pairs: bool, setting: str) -> None:
    if any(isinstance(text, tuple) != pairs for text in texts):
        raise InputError(
            f"{setting}: the training data has {'a' if pairs else 'no'} `text_pair` column, so "
            f"expected {'pairs of' if pairs else 'single'} texts here too"
        )


def _read(options: ClassificationOptions, sources: Sequence[Source], setting: str) -> Records:
    fields, gold = _fields(options), options.label_columns or ["label"]
    return read_records(sources, fields, setting=setting, optional=["text_pair"], gold=gold)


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


def _fields(options: ClassificationOptions) -> dict[str, Sequence[str]]:
    if options.label_columns is None:
        return dict(FIELDS)
    inputs: Mapping[str, Sequence[str]] = {field: FIELDS[field] for field in INPUT_FIELDS}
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
        if flag.lower() not in _FLAGS:
            raise records.error(at, f"expected 0 or 1 in {column!r}, found {cell!r:.80}")
        if _FLAGS[flag.lower()]:
            names.append(column)
    return names

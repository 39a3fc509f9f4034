"""Reading the columns that the prompt and the rules name, and the references."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tune_constraints.core import InputError
from tune_constraints.core._corrections import refuse_ambiguous
from tune_constraints.data import (
    Accepted,
    Records,
    Source,
    as_list,
    columns_of,
    decide_format,
    read_plain_lines,
    read_records,
)
from tune_constraints.data.tables._table import plain
from tune_constraints.tasks._generation._options import TARGET, GenerationOptions, Template, as_text
from tune_constraints.tasks._generation.text._rules import TextRule

logger = logging.getLogger(__name__)

_USUAL_NAMES = {
    "prompt": ("prompt", "input", "text", "source", "question", "instruction"),
    TARGET: (TARGET, "targets", "reference", "references", "output", "completion", "answer"),
}
_ONLY_TEXT = ("csv", "tsv", "xlsx")
_SEVERAL = re.compile(r"\S[\s,;|]+\S")


class Example(NamedTuple):
    """A row's columns without its target, and its references, if it is labelled."""

    row: dict[str, Any]
    references: list[str]

    def packed(self) -> str:
        return json.dumps(self, default=str)

    @classmethod
    def unpack(cls, packed: str) -> "Example":
        return cls(*json.loads(packed))


class Reader:
    """A task's fields: each column that its prompt or a rule names, and `target`.

    Rules never see the target. They also choose among draws under `--enforce`, where it would leak.
    """

    def __init__(self, options: GenerationOptions, rules: Sequence[TextRule]) -> None:
        self._options, self._template = options, Template(options.prompt)
        named = [*self._template.columns, *(c for rule in rules for c in rule.columns or ())]
        self.fields = list(dict.fromkeys(named))
        sources = [source for _, split_sources in options.data for source in split_sources or ()]
        self._targets = set[str]()
        for source in sources:
            columns = options.columns | source.columns
            target = columns.get(TARGET, TARGET)
            self._targets.add(_key(target))
            inputs = {_key(columns.get(field, field)) for field in self.fields}
            if TARGET in self.fields or _key(target) in inputs:
                raise InputError(
                    f"task: {target!r} is the target, so neither the prompt nor a rule may read it"
                )
        reads_any = any(rule.columns is None for rule in rules)
        self._reads_all = reads_any or not isinstance(options.metric, str)
        self._answers_in_json = any(rule.kind == "json" for rule in rules)

    def read(self, sources: Sequence[Source], setting: str, labelled: bool = True) -> list[Example]:
        return [example for source in sources for example in self._read(source, setting, labelled)]

    def _read(self, source: Source, setting: str, labelled: bool) -> list[Example]:
        if not labelled and len(self.fields) == 1:
            (field,) = self.fields
            names = [*_names(field), str(self._options.columns.get(field, field))]
            bare = source.model_copy(update={"columns": {}})
            if lines := read_plain_lines(bare, setting=setting, columns=names):
                cells = _as_lists(lines, field, setting)
                return [Example({field: cell}, []) for cell in cells]
        fields = {field: self._input_names(field) for field in self.fields}
        inputs = {_key(source.columns.get(field, field)) for field in self.fields}
        fields[TARGET] = tuple(name for name in _names(TARGET) if name not in inputs)
        others = self._other_columns(source, fields, setting)
        records = read_records(
            [source],
            fields | {name: (name,) for name in others},
            setting=setting,
            optional=others if labelled else [*others, TARGET],
            labelled=labelled,
        )
        hidden = []
        if isinstance(source.columns.get(TARGET), int):  # It is also there under its header.
            hidden = [
                name for name in others if records.values.get(name) == records.values.get(TARGET)
            ]
        is_text = decide_format(source, Accepted(), setting=setting).format in _ONLY_TEXT
        columns = {
            field: self._cells(records, field, is_text)
            for field in records.values
            if field not in hidden and (labelled or field != TARGET)
        }
        examples = [self._example(records, at, columns) for at in range(len(records))]
        for field in self.fields:
            if not any(map(as_text, columns[field])):
                logger.warning("%s: the column %r is empty in every row", setting, field)
        return examples

    def _input_names(self, field: str) -> tuple[str, ...]:
        """The field's usual names, but none that the sweep file gives to the target."""
        return tuple(name for name in _names(field) if name == field or name not in self._targets)

    def _other_columns(
        self, source: Source, fields: Mapping[str, Sequence[str]], setting: str
    ) -> list[str]:
        """Those that only a user's function may read."""
        if not self._reads_all:
            return []
        taken = {
            *fields,
            *fields[TARGET],
            *source.columns.values(),
            *self._options.columns.values(),
        }
        taken = {*map(_key, taken), *self._targets}
        columns = columns_of(source, fields, self.fields, setting)
        return [name for name in columns if _key(name) not in taken]

    def _cells(self, records: Records, field: str, is_text: bool) -> list[Any]:
        cells = [None if cell != cell or cell == "" else cell for cell in records.values[field]]
        if not is_text or (field == TARGET and self._answers_in_json):
            return cells
        return _as_lists(cells, field, records.setting)

    def _example(self, records: Records, at: int, columns: Mapping[str, list[Any]]) -> Example:
        row = {field: cells[at] for field, cells in columns.items() if field != TARGET}
        if not any(text.strip() for text in self._template.texts_of(row).values()):
            names = " and ".join(map(repr, self._template.columns))
            raise records.error(at, f"nothing in {names} for the prompt; fill it in or remove it")
        references = []
        if TARGET in columns:
            cell = columns[TARGET][at]
            references = [
                _reference(reference) for reference in (cell if isinstance(cell, list) else [cell])
            ]
            references = [reference for reference in references if reference]
            if not references:
                raise records.error(at, "the target is empty; fill it in or remove the row")
        example = Example(row, references)
        try:
            json.dumps(example, default=str, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise records.error(at, "a cell has half a surrogate pair") from None
        return Example.unpack(example.packed())


def listed_columns(rules: Sequence[TextRule], examples: Sequence[Example]) -> list[str]:
    """The columns that hold lists, of those in which a rule would take a text as one phrase."""
    read = [name for rule in rules if not rule.options.separator for name in rule.columns or ()]
    return [
        name
        for name in dict.fromkeys(read)
        if {type(example.row[name]) for example in examples} - {type(None)} == {list}
    ]


def refuse_phrases(listed: Sequence[str], examples: Sequence[Example], setting: str) -> None:
    """A list and its items in one text give the same prompt, but a rule reads them differently."""
    for name in listed:
        cells = [example.row[name] for example in examples]
        texts = [cell for cell in cells if isinstance(cell, str) and as_list(cell) is None]
        if phrases := [text for text in texts if _SEVERAL.search(text)]:
            refuse_ambiguous(
                f"{setting}: {name!r} holds lists in training, but {len(phrases)} of its cells "
                f"here are texts such as {phrases[0]!r:.80}, which may be one phrase or several. "
                "Write each as a list, as in ['New York', 'sun']"
            )


def _as_lists(cells: list[Any], field: str, setting: str) -> list[Any]:
    """Where a format has only text, a column in which every cell spells a list holds lists."""
    lists = [None if cell is None else as_list(cell) for cell in cells]
    if not any(lists):
        return cells
    if field == TARGET and not all(isinstance(x, str) for items in lists for x in items or ()):
        return cells
    pairs = [pair for pair in zip(cells, lists, strict=True) if pair[0] is not None]
    others = [cell for cell, items in pairs if items is None]
    if not others:
        logger.info("%s: every cell of %r spells a list, and is read as one", setting, field)
        return lists
    if 2 * len(others) <= len(pairs):
        refuse_ambiguous(
            f"{setting}: {len(pairs) - len(others)} of {len(pairs)} cells of {field!r} spell a "
            f"list, but {others[0]!r:.80} does not. Write every cell as a list, or save the file "
            "as JSON Lines, which tells a list from a text"
        )
    return cells


def _key(column: object) -> str:
    """What two names of one column have in common."""
    return plain(str(column))


def _names(field: str) -> tuple[str, ...]:
    return _USUAL_NAMES.get(field, (field,))


def _reference(cell: Any) -> str:
    """A list inside a list of references is a JSON array."""
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else as_text(cell).strip()

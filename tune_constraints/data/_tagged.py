"""Sentences with a tag for each word, from tables or from CoNLL files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tune_constraints._files import detect_format, find_column, numbered_lines, open_text
from tune_constraints.core import InputError
from tune_constraints.data._cells import as_integer, printed_list
from tune_constraints.data._conll import (
    ENTITIES,
    FIRST_PREDICATE,
    Block,
    is_conll_2012,
    predicate_columns,
    read_blocks,
    to_bio,
    words_2012,
)
from tune_constraints.data._datasets import is_saved_dataset
from tune_constraints.data._records import (
    Records,
    check_columns,
    naming,
    read_records,
)
from tune_constraints.data._source import Source, describe
from tune_constraints.models import content_digest

FIELDS = {
    "words": ("words", "tokens", "sentence", "text"),
    "tags": ("tags", "ner_tags", "labels", "label"),
}
_HEADER = re.compile(r"(word|token)\s.*\b(tag|label)", re.IGNORECASE)

_Rows = list[tuple[list[str], list[str]]]


@dataclass(frozen=True)
class Tagged:
    """Tagged sentences.

    Attributes:
        words: Each sentence's words.
        tags: A tag for each word, or None if the sentences were read without labels.
        digest: A hash of both.
    """

    words: list[list[str]]
    tags: list[list[str]] | None
    digest: str

    def __len__(self) -> int:
        return len(self.words)


def read_tagged(
    sources: Sequence[Source], *, setting: str, labelled: bool = True, after: Sequence[Source] = ()
) -> Tagged:
    """Read the fields `words` and `tags`, leaving out the sentences that `after` samples."""
    with naming(setting, sources):
        are_conll = [_is_conll(source) for source in sources]
    rows: _Rows = []
    for source, is_conll in zip(sources, are_conll, strict=True):
        if is_conll:
            with naming(setting, sources):
                rows += _from_conll(source, labelled, after)
        else:
            optional = () if labelled else ("tags",)
            records = read_records(
                [source], FIELDS, setting=setting, optional=optional, after=after
            )
            rows += [_from_record(records, at, labelled) for at in range(len(records))]
    words = [row[0] for row in rows]
    tags = [row[1] for row in rows] if labelled else None
    return Tagged(words, tags, content_digest(words, tags))


def _is_conll(source: Source) -> bool:
    if source.format or source.path is None:
        return source.format == "conll"
    path = Path(source.path)
    if path.is_dir():
        return not is_saved_dataset(source.path)
    if detect_format(path, source.encoding) != "csv":
        return False
    if source.columns:
        return all(isinstance(column, int) for column in source.columns.values())
    with open_text(path, source.encoding) as text:
        for number, line in islice(numbered_lines(text, path), 100):
            cells = [cell.strip('"') for cell in re.split("[\t,;|]", line.strip())]
            has_words, has_tags = (find_column(cells, names) for names in FIELDS.values())
            if has_words and (has_tags or number == 1):
                return False
    return ".csv" not in map(str.lower, path.suffixes)


def _from_record(records: Records, index: int, labelled: bool) -> tuple[list[str], list[str]]:
    words = _items(records, index, "words")
    if not labelled:
        return words, []
    tags = [records.label(index, "tags", tag) for tag in _items(records, index, "tags")]
    if len(tags) != len(words):
        raise records.error(index, f"has {len(words)} words and {len(tags)} tags")
    if problem := _unnamed(tags, records.label_names(index, "tags")):
        raise records.error(index, problem)
    return words, tags


def _items(records: Records, index: int, field: str) -> list[str]:
    cell = records.values[field][index]
    if isinstance(cell, str | int):
        items = printed_list(str(cell))
        cell = str(cell).split() if items is None else items
    if (
        not cell
        or not isinstance(cell, list)
        or not all(isinstance(i, str | int | float) for i in cell)
    ):
        expected = f"expected the {field} as a list or separated by spaces"
        raise records.error(index, f"{expected}, found {cell!r:.80}")
    return [str(item) for item in cell]


def _unnamed(tags: list[str], names: dict[int, str] | None) -> str | None:
    if names is None and all(as_integer(tag) is not None for tag in tags):
        return (
            f"the tags are integers such as {tags[0]}, with no names. Name them in order from 0, "
            "as in `label_names: [O, B-PER, I-PER]`"
        )
    return None


def _from_conll(source: Source, labelled: bool, after: Sequence[Source]) -> _Rows:
    check_columns(source, FIELDS)
    columns = {field: at for field, at in source.columns.items() if isinstance(at, int)}
    if columns != source.columns:
        raise InputError(f"columns: CoNLL columns are numbers from 0, found {source.columns}")
    names = source.label_names
    rows: _Rows = []
    for block in read_blocks(source, after):
        words, tags = _from_block(block, columns, labelled)
        if tags and (problem := _unnamed(tags, names)):
            raise block.error(0, problem)
        for at, tag in enumerate(tags):
            if names and (number := as_integer(tag)) is not None:
                if number not in names:
                    raise block.error(at, f"tag {tag} has no name in `label_names`")
                tags[at] = names[number]
        if words:
            rows.append((words, tags))
    if labelled and "tags" in columns and all(set(tags) == {"O"} for _, tags in rows):
        raise InputError(
            f"{describe(source)}: column {columns['tags']} gives no tag but O, or is not there"
        )
    return rows


def _from_block(
    block: Block, columns: dict[str, int], labelled: bool
) -> tuple[list[str], list[str]]:
    if block.number == 1 and _HEADER.match(block.lines[0]):
        block = Block(block.path, 2, block.lines[1:])
        if not block.lines:
            return [], []
    rows = block.rows()

    def column(at: int) -> list[str]:
        if not -len(rows[0]) <= at < len(rows[0]):
            raise block.error(0, f"has {len(rows[0])} columns, numbered from 0, so no column {at}")
        return [row[at] for row in rows]

    if not is_conll_2012(rows):
        if (
            "words" not in columns
            and len(rows[0]) > 2
            and column(0)[:3] in (list("012"), list("123"))
        ):
            raise block.error(0, "starts with word numbers; set `columns: {words: 1, tags: N}`")
        if labelled and len(rows[0]) == 1:
            raise block.error(0, f"expected a word and its tag, found {block.lines[0]!r:.80}")
        return column(columns.get("words", 0)), column(columns.get("tags", -1)) if labelled else []
    words = column(columns["words"]) if "words" in columns else words_2012(block, rows)
    if not labelled:
        return words, []
    if "tags" not in columns:
        raise block.error(
            0,
            "has CoNLL-2012 columns; choose one with `columns: {tags: N}`: 4 is the part of "
            "speech, 10 the named entities, 11 the first predicate's arguments",
        )
    at = columns["tags"]
    if at >= FIRST_PREDICATE and at not in predicate_columns(rows):
        return words, ["O"] * len(words)
    return words, to_bio(block.spans(column(at)), len(words)) if at >= ENTITIES else column(at)

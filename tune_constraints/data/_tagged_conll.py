"""Tagged sentences from the columns of CoNLL and CoNLL-U files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tune_constraints._corrected import CONLLU_BLANKS, use_correction
from tune_constraints._wording import unknown
from tune_constraints.core import InputError
from tune_constraints.data._conll import (
    ENTITIES,
    FIRST_PREDICATE,
    HEADER,
    Block,
    cells_of,
    is_conll_2012,
    is_span_tag,
    predicate_columns,
    read_blocks,
    to_bio,
    words_2012,
)
from tune_constraints.data._labels import Spelling
from tune_constraints.data._rows import check_columns
from tune_constraints.data._source import Source
from tune_constraints.data._tagged_sentence import BLANK_WORD, TaggedSentence, Unread, named_tags

_CONLLU_DEFAULTS = {"words": "form", "tags": "upos"}
_CONLLU_TAGS = (3, 4, 7)  # upos, xpos and deprel, where `_` means that nobody gave one.
_LINES_SEEN = 200


def conll_sentences(source: Source, conllu: bool, labelled: bool) -> list[Unread]:
    """Every sentence of a file or a folder tree."""
    if "label" in source.columns:
        raise InputError(
            "columns: a sentence's `label` is read only from a table, such as JSON Lines or CSV, "
            "and this is a CoNLL file. For a table with a word in each row, set `format: tsv`"
        )
    check_columns(source, ("words", "tags"))
    blocks = read_blocks(source, conllu)
    trained = source._trained_columns.get("words")
    if conllu:
        given = _CONLLU_DEFAULTS | source.columns
        columns = {field: _conllu_column(column) for field, column in given.items()}
    else:
        columns = {field: at for field, at in source.columns.items() if isinstance(at, int)}
        if columns != source.columns:
            raise InputError(f"columns: CoNLL columns are numbers from 0, found {source.columns}")
        if isinstance(trained, int) and blocks and _has_words(blocks[0], trained):
            columns["words"] = trained
    spelling = Spelling(source.label_names, source.label_map or {})
    reader = _Reader(columns, spelling, conllu, labelled, _starts_with_numbers(blocks))
    return [partial(reader.read, block) for block in blocks]


def _starts_with_numbers(blocks: Sequence[Block]) -> bool:
    """Whether the first of three or more columns numbers the words or the sentences."""
    lines = islice((line for block in blocks for line in block.lines), _LINES_SEEN)
    rows = [cells_of(line) for line in lines]
    numbered = sum(len(row) > 2 and row[0].isdecimal() for row in rows)
    return numbered >= max(3, 0.9 * len(rows))


def _conllu_column(column: str | int) -> int:
    from conllu.parser import DEFAULT_FIELDS

    if isinstance(column, int):
        return column
    if column.lower() not in DEFAULT_FIELDS:
        raise InputError(f"columns: {unknown('CoNLL-U column', column, DEFAULT_FIELDS)}")
    return DEFAULT_FIELDS.index(column.lower())


def _has_words(block: Block, at: int) -> bool:
    """Whether new inputs can have their words in the column where the training data has its own."""
    rows = block.rows()
    return -len(rows[0]) <= at < len(rows[0]) and not all(is_span_tag(row[at]) for row in rows)


@dataclass(frozen=True)
class _Reader:
    columns: Mapping[str, int]
    spelling: Spelling
    conllu: bool
    labelled: bool
    is_numbered: bool

    def read(self, block: Block) -> TaggedSentence:
        if block.numbers[0] == 1 and HEADER.match(block.lines[0]):
            block = Block(block.path, block.numbers[1:], block.lines[1:])
            if not block.lines:
                return TaggedSentence([], [])
        rows = block.rows()
        if not self.conllu and is_conll_2012(rows):
            words, cells = self._of_2012(block, rows)
        else:
            words, cells = self._of_columns(block, rows)
        is_blank = self.conllu and self.columns["tags"] in _CONLLU_TAGS and "_" in cells
        if is_blank and "_" not in self.spelling.renamed and use_correction(CONLLU_BLANKS):
            cells = ["-1" if cell == "_" else cell for cell in cells]
        try:
            tags = named_tags(cells, self.spelling)
        except InputError as error:
            raise block.error(0, str(error)) from None
        return TaggedSentence([word or BLANK_WORD for word in words], tags)

    def _of_columns(self, block: Block, rows: list[list[str]]) -> tuple[list[str], list[str]]:
        if "words" not in self.columns and self.is_numbered:
            raise block.error(
                0,
                "starts with word numbers; set `columns: {words: 1, tags: N}`. If they number "
                "the sentences, add `sentence_id: 0`",
            )
        if not self.labelled:
            return _column(block, rows, self.columns.get("words", 0)), []
        if len(rows[0]) == 1:
            raise block.error(0, f"expected a word and its tag, found {block.lines[0]!r:.80}")
        words = _column(block, rows, self.columns.get("words", 0))
        tags = _column(block, rows, self.columns.get("tags", -1))
        for at, (word, tag) in enumerate(zip(words, tags, strict=True)):
            if not tag:
                raise block.error(at, "the tag is empty; write O, or -1 if it has no gold tag")
            if " " in tag and word.count(" ") == tag.count(" "):
                raise block.error(
                    at,
                    f"expected one tag, found {tag!r:.60}. For a sentence on each line, set "
                    "`format: tsv` and `columns: {words: 0, tags: 1}`",
                )
        return words, tags

    def _of_2012(self, block: Block, rows: list[list[str]]) -> tuple[list[str], list[str]]:
        if "words" in self.columns:
            words = _column(block, rows, self.columns["words"])
        else:
            words = words_2012(block, rows)
        if not self.labelled:
            return words, []
        if "tags" not in self.columns:
            raise block.error(
                0,
                "has CoNLL-2012 columns; choose one with `columns: {tags: N}`: 4 is the part of "
                "speech, 10 the named entities, 11 the first predicate's arguments",
            )
        at = self.columns["tags"]
        if at >= FIRST_PREDICATE and at not in predicate_columns(rows):
            return words, ["O"] * len(words)
        cells = _column(block, rows, at)
        return words, to_bio(block.spans(cells), len(words)) if at >= ENTITIES else cells


def _column(block: Block, rows: list[list[str]], at: int) -> list[str]:
    if not -len(rows[0]) <= at < len(rows[0]):
        raise block.error(0, f"has {len(rows[0])} columns, numbered from 0, so no column {at}")
    return [row[at] for row in rows]

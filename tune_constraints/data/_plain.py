"""Plain files with one text on each line."""

import re
from collections.abc import Sequence
from pathlib import Path

from tune_constraints._files import detect_format, find_column, numbered_lines, open_text
from tune_constraints.data._records import naming
from tune_constraints.data._sampling import sample
from tune_constraints.data._source import Source
from tune_constraints.data._tagged import FIELDS, read_tagged

_NOT_PLAIN = (".csv", ".tsv", ".tab", "conll", "conllu")


def read_plain_lines(
    source: Source, *, setting: str, columns: Sequence[str] = (), after: Sequence[Source] = ()
) -> list[str] | None:
    """The lines that `source` samples from a plain file; None if it is a table.

    Args:
        source: What to read. Blank lines are skipped, and the others lose their outer spaces.
        setting: The key that named the source, such as "task.data.unlabelled", for messages.
        columns: The names that would make the first line a table's header.
        after: Labelled sources. A file that is among them is a table.
    """
    lines = _all_lines(source, setting, columns, after)
    return None if lines is None else _sampled(source, lines, setting)


def read_sentences(
    sources: Sequence[Source], *, setting: str, after: Sequence[Source] = ()
) -> list[list[str]]:
    """Untagged sentences as words: from what `read_tagged` reads, or with one on each line."""
    sentences = []
    for source in sources:
        lines = _all_lines(source, setting, FIELDS["words"], after)
        if lines is None or _has_a_word_on_each_line(lines):
            sentences += read_tagged([source], setting=setting, labelled=False, after=after).words
        else:
            sentences += [line.split() for line in _sampled(source, lines, setting)]
    return sentences


def _all_lines(
    source: Source, setting: str, columns: Sequence[str], labelled: Sequence[Source]
) -> list[str] | None:
    """All the file's lines, stripped; None if its name, content or settings make it a table."""
    if source.path is None or source.format or source.delimiter or Path(source.path).is_dir():
        return None
    path = Path(source.path)
    if path.name.lower().removesuffix(".gz").endswith(_NOT_PLAIN):
        return None
    if any(other.path == source.path for other in labelled):
        return None
    with naming(setting, [source]):
        if detect_format(path, source.encoding) != "csv":
            return None
        with open_text(path, source.encoding) as text:
            lines = [line.strip() for _, line in numbered_lines(text, path)]
    header = [cell.strip('"') for cell in re.split("[\t,;|]", lines[0] if lines else "")]
    return None if find_column(header, [*columns, *map(str, source.columns.values())]) else lines


def _sampled(source: Source, lines: Sequence[str], setting: str) -> list[str]:
    """The lines that are not blank, or as many of them as `source` asks for."""
    with naming(setting, [source]):
        return [lines[at] for at in sample(source, [at for at, line in enumerate(lines) if line])]


def _has_a_word_on_each_line(lines: list[str]) -> bool:
    """Whether blank lines part blocks of several lines, which all have equally many cells."""
    blocks = [block.strip().split("\n") for block in "\n".join(lines).strip().split("\n\n")]
    filled = [line for block in blocks for line in block if line and not line.startswith("#")]
    widths = {len(line.split()) for line in filled}
    return len(widths) == 1 and max(map(len, blocks)) > 1 and (len(blocks) > 1 or widths == {1})

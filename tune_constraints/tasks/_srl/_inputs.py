"""New sentences for an exported model."""

from pathlib import Path

from tune_constraints._files import detect_format
from tune_constraints.data import Frame, Sentence, Source, read_conll, read_records

_FIELDS = {"words": ("words", "tokens"), "predicate": ("predicate",)}


def read_frames(path: Path) -> list[Sentence]:
    """CoNLL-2012, or JSON Lines with `words` and the position or positions of the `predicate`."""
    sources = [Source.parse({"path": str(path)})]
    if not path.is_file() or detect_format(path) != "json":
        return read_conll(sources, setting="input")
    records = read_records(sources, _FIELDS, setting="input")
    sentences = []
    for at, cell in enumerate(records.values["words"]):
        words = cell.split() if isinstance(cell, str) else cell
        if not isinstance(words, list) or {type(word) for word in words} != {str}:
            raise records.error(at, f"`words` must be a list of words, found {cell!r:.80}")
        given = records.values["predicate"][at]
        predicate = given if isinstance(given, list) else [given]
        if not predicate or not all(type(p) is int and 0 <= p < len(words) for p in predicate):
            raise records.error(
                at,
                f"`predicate` must be a word's position, from 0 to {len(words) - 1}, or a list of "
                f"them, found {given!r:.80}",
            )
        sentences.append(Sentence(words, [Frame(tuple(sorted(set(predicate))), [])]))
    return sentences

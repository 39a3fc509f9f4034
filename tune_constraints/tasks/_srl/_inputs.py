"""New sentences for an exported model."""

from tune_constraints.data import (
    Accepted,
    Frame,
    Sentence,
    Source,
    as_integer,
    as_list,
    decide_format,
    read_conll,
    read_records,
)

_FIELDS = {"words": ("words", "tokens"), "predicate": ("predicate",)}
_ACCEPTED = Accepted(conll=True, inputs=_FIELDS["words"], labels=_FIELDS["predicate"])


def read_frames(source: Source) -> list[Sentence]:
    """CoNLL-2012, or a table with `words` and the position or positions of the `predicate`."""
    if decide_format(source, _ACCEPTED, setting="input").format in ("conll", "conllu"):
        return read_conll([source], setting="input")
    records = read_records([source], _FIELDS, setting="input")
    sentences = []
    for at, cell in enumerate(records.values["words"]):
        words = as_list(cell) or (cell.split() if isinstance(cell, str) else cell)
        if not isinstance(words, list) or {type(word) for word in words} != {str}:
            raise records.error(at, f"`words` must be a list of words, found {cell!r:.80}")
        given = records.values["predicate"][at]
        numbers = [as_integer(item) for item in as_list(given) or [given]]
        predicate = [
            number for number in numbers if number is not None and 0 <= number < len(words)
        ]
        if len(predicate) < len(numbers):
            raise records.error(
                at,
                f"`predicate` must be a word's position, from 0 to {len(words) - 1}, or a list of "
                f"them, found {given!r:.80}",
            )
        sentences.append(Sentence(words, [Frame(tuple(sorted(set(predicate))), [])]))
    return sentences

"""Sentence pairs and triples for natural language inference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tune_constraints.core._errors import unknown
from tune_constraints.data._cells import as_integer
from tune_constraints.data._records import Records, read_records
from tune_constraints.data._source import Source
from tune_constraints.models import content_digest

NLI_LABELS = ("entailment", "neutral", "contradiction")
"""The label names, in the order of their indices."""

# As XNLI, SciTail and ANLI spell them.
_OTHER_SPELLINGS = {"contradictory": 2, "entails": 0, "e": 0, "n": 1, "c": 2}
_TWO_WAY = re.compile(r"(not?|non)[ _-]?entail(ment|s|ed)?")

_PAIR = {
    "premise": ("premise", "sentence1", "sentence_1", "sentence_a", "first"),
    "hypothesis": ("hypothesis", "sentence2", "sentence_2", "sentence_b", "second"),
    "label": ("gold_label", "label", "labels"),
}
_TRIPLE = {
    "first": ("first", *_PAIR["premise"][:-1]),
    "second": ("second", *_PAIR["hypothesis"][:-1]),
    "third": ("third", "sentence3", "sentence_3", "sentence_c"),
}


@dataclass(frozen=True)
class Pairs:
    """N pairs of sentences.

    Attributes:
        premises: The first sentence of each pair.
        hypotheses: The second sentence of each pair.
        labels: int64 [N], indexing `NLI_LABELS`, or None for unlabelled pairs.
        digest: A hash of the sentences and labels.
    """

    premises: list[str]
    hypotheses: list[str]
    labels: np.ndarray | None
    digest: str

    def __len__(self) -> int:
        return len(self.premises)


@dataclass(frozen=True)
class Triples:
    """N unlabelled triples of sentences, as `first`, `second` and `third`, and their `digest`."""

    first: list[str]
    second: list[str]
    third: list[str]
    digest: str

    def __len__(self) -> int:
        return len(self.first)


def read_pairs(
    sources: Sequence[Source], *, setting: str, labelled: bool = True, after: Sequence[Source] = ()
) -> Pairs:
    """Read pairs, leaving out the rows that the labelled sources `after` sample.

    If `labelled`, rows labelled `-` or -1 are dropped and counted before sampling.
    """
    records = read_records(
        sources,
        _PAIR,
        setting=setting,
        optional=() if labelled else ("label",),
        keep=_has_gold_label,
        gold=["label"],
        labelled=labelled,
        after=after,
    )
    return _pairs(records, labelled)


def read_triples(
    sources: Sequence[Source], *, setting: str, after: Sequence[Source] = ()
) -> Triples:
    """Read triples, leaving out the rows that the triple sources `after` sample."""
    return _triples(read_records(sources, _TRIPLE, setting=setting, after=after), list(_TRIPLE))


def read_unlabelled(
    sources: Sequence[Source], *, setting: str, after: Sequence[Source] = ()
) -> Pairs | Triples:
    """Read triples if the sources have a third sentence, and otherwise pairs without labels."""
    records = read_records(
        [_with_pair_columns(source) for source in sources],
        {**_PAIR, "third": _TRIPLE["third"]},
        setting=setting,
        optional=("label", "third"),
        keep=_has_gold_label,
        gold=["label"],
        labelled=False,
        after=after,
    )
    has_third = [records.has(at, "third") for at in range(len(records))]
    if all(has_third):
        return _triples(records, ["premise", "hypothesis", "third"])
    if any(has_third):
        problem = "has pairs while another source has triples; a list must hold one kind"
        raise records.error(has_third.index(False), problem)
    return _pairs(records, labelled=False)


def _with_pair_columns(source: Source) -> Source:
    renamed = {"first": "premise", "second": "hypothesis"}
    columns = {renamed.get(field, field): name for field, name in source.columns.items()}
    paired = source.model_copy(update={"columns": columns})
    paired._avoids = tuple(map(_with_pair_columns, source._avoids))
    return paired


def _pairs(records: Records, labelled: bool) -> Pairs:
    premises, hypotheses = records.texts("premise"), records.texts("hypothesis")
    labels = [_label(records, at) for at in range(len(records))] if labelled else None
    digest = content_digest(premises, hypotheses, labels)
    return Pairs(
        premises, hypotheses, None if labels is None else np.array(labels, "int64"), digest
    )


def _triples(records: Records, fields: list[str]) -> Triples:
    first, second, third = map(records.texts, fields)
    return Triples(first, second, third, content_digest(first, second, third))


def _has_gold_label(row: dict[str, Any]) -> bool:
    return row["label"] != "-"


def _label(records: Records, index: int) -> int:
    cell = records.values["label"][index]
    if cell in (None, "") or cell != cell:
        raise records.error(index, "the label is empty; write - in a row that has no gold label")
    name = records.label(index, "label", cell)
    if name.casefold() in NLI_LABELS:
        return NLI_LABELS.index(name.casefold())
    if name.casefold() in _OTHER_SPELLINGS:
        return _OTHER_SPELLINGS[name.casefold()]
    if _TWO_WAY.fullmatch(name.casefold()):
        raise records.error(
            index,
            f"{name!r} is a label of two-way data such as RTE, and `nli` needs all three labels. "
            "Two-way labels belong in the task `classification`, with the two sentences as "
            "`columns: {text: NAME, text_pair: NAME}`",
        )
    if as_integer(name) is not None:
        raise records.error(
            index,
            f"the label is the integer {name}, and corpora number their labels differently. Name "
            "them in order from 0: SNLI, MultiNLI and GLUE on the hub have "
            f"`label_names: [{', '.join(NLI_LABELS)}]`",
        )
    hint = f". `label_map: {{{name[:80]}: LABEL}}` says which it stands for"
    if as_integer(cell) is not None:
        hint = ". Rename the integers with `label_names`"
    raise records.error(index, unknown("label", name[:80], NLI_LABELS) + hint)

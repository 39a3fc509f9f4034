"""Labelled spans, read as strictly as seqeval reads them: ill-formed tags make no span.

Labels are [n, N] indices into the tag names, with -1 on padding.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Scheme, scheme_of

_COLLAPSED_BELOW = 0.1


class Span(NamedTuple):
    """A `label` on the positions `start` up to but not including `end`."""

    label: str
    start: int
    end: int


class SpanCounts(NamedTuple):
    """How many spans were predicted, how many the gold has, and how many are in both."""

    predicted: int
    gold: int
    correct: int

    @classmethod
    def total(cls, parts: Iterable["SpanCounts"]) -> "SpanCounts":
        """The sum of the counts of several sets of sentences."""
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def f1(self) -> float:
        """Micro-averaged, and 0 if there are no spans."""
        return 2 * self.correct / max(1, self.predicted + self.gold)

    @property
    def collapsed(self) -> bool:
        """Whether the tagger predicts under 10% as many spans as the gold has."""
        return self.predicted < _COLLAPSED_BELOW * self.gold


def are_bio(tags: Sequence[str]) -> bool:
    """Whether the tag names mark spans with B- and I- alone, and not as in BIOES or BILOU."""
    return scheme_of(tags) == "iob2"


def count_spans(
    predicted: Tensor, gold: Tensor, tags: Sequence[str], scheme: Scheme | None = None
) -> SpanCounts:
    """Compare predictions [n, N] with the gold [n, M]. Positions that lack gold count nowhere.

    The `scheme` is by default the one that the tags' names show.
    """
    return SpanCounts(*_counts_by_row(predicted, gold, tags, scheme).sum(0).tolist())


def tally_spans(
    predicted: Tensor, gold: Tensor, tags: Sequence[str], scheme: Scheme | None = None
) -> Tensor:
    """Span F1 for `Task.tally_items`, [n, 2]: twice each row's correct spans, and all spans."""
    predicted_count, gold_count, correct = _counts_by_row(predicted, gold, tags, scheme).unbind(1)
    return torch.stack([2 * correct, predicted_count + gold_count], 1)


def _counts_by_row(
    predicted: Tensor, gold: Tensor, tags: Sequence[str], scheme: Scheme | None
) -> Tensor:
    """[n, 3], in the order of `SpanCounts`."""
    gold = gold.long()
    widened = torch.nn.functional.pad(
        predicted.long(), (0, gold.shape[1] - predicted.shape[1]), value=PADDING
    )
    predicted = torch.where(gold == PADDING, PADDING, widened)
    (predicted_ends, predicted_kinds), (gold_ends, gold_kinds) = (
        _ends(predicted, tags, scheme),
        _ends(gold, tags, scheme),
    )
    correct = (predicted_ends > 0) & (predicted_ends == gold_ends) & (predicted_kinds == gold_kinds)
    return torch.stack([(predicted_ends > 0).sum(1), (gold_ends > 0).sum(1), correct.sum(1)], 1)


def list_spans(
    labels: Tensor, tags: Sequence[str], scheme: Scheme | None = None
) -> list[list[Span]]:
    """The spans in each row of `labels` [n, N], from left to right."""
    ends, _ = _ends(labels.long(), tags, scheme)
    spans: list[list[Span]] = [[] for _ in range(len(labels))]
    opens = ends > 0
    openings = zip(
        opens.nonzero().tolist(), labels[opens].tolist(), ends[opens].tolist(), strict=True
    )
    for (row, start), label, end in openings:
        spans[row].append(Span(tags[label][2:], start, end))
    return spans


def describe_tags(
    labels: Tensor,
    sentences: Sequence[Sequence[str]],
    tags: Sequence[str],
    scheme: Scheme | None = None,
) -> list[dict[str, Any]]:
    """Each sentence's `words`, `tags` and, if those mark spans, `spans`, for `Task.describe`."""
    described: list[dict[str, Any]] = [
        {"words": words, "tags": [tags[label] for label in row[: len(words)].tolist()]}
        for words, row in zip(sentences, labels, strict=True)
    ]
    if scheme or scheme_of(tags):
        for entry, spans in zip(described, list_spans(labels, tags, scheme), strict=True):
            entry["spans"] = [
                span._asdict() | {"text": " ".join(entry["words"][span.start : span.end])}
                for span in spans
            ]
    return described


def _ends(labels: Tensor, tags: Sequence[str], scheme: Scheme | None) -> tuple[Tensor, Tensor]:
    """Two of [n, N]: a span's end where it starts, and elsewhere 0; and each tag's type."""
    scheme = scheme or scheme_of(tags) or "iob2"
    names = [*tags, "O"]  # Padding, -1, finds the last entry.

    def has(prefixes: str) -> Tensor:
        return torch.tensor([name[1:2] == "-" and name[0] in prefixes for name in names])[labels]

    types: dict[str, int] = {}
    kind = torch.tensor([types.setdefault(name[2:], len(types)) for name in names])[labels]
    begin, inside = has("B"), has("I" if scheme in ("iob1", "iob2") else "IM")
    as_before = _before(begin | inside) & (kind == _before(kind))
    if scheme == "iob2":
        starts, continues, may_end = begin, inside & as_before, begin | inside
    elif scheme == "iob1":
        # B only separates two spans of one type. Any other B is in no span.
        continues = inside & as_before & ~_before(begin & ~as_before)
        starts = (inside & ~continues) | (begin & as_before)
        may_end = inside | (begin & ~_after(begin & ~as_before))
    else:
        last, single = map(has, "ES" if scheme == "bioes" else "LU")
        starts, continues, may_end = begin | single, (inside | last) & as_before, last | single
    width = labels.shape[1]
    stops = torch.arange(1, width + 1).repeat(len(labels), 1).masked_fill_(_after(continues), width)
    ends = stops.flip(1).cummin(1).values.flip(1)
    return ends * (starts & may_end.gather(1, ends - 1)), kind


def _before(values: Tensor) -> Tensor:
    """At each position, the value at the one before; zero at the first."""
    return torch.nn.functional.pad(values[:, :-1], (1, 0))


def _after(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values[:, 1:], (0, 1))

"""Labelled spans in strict IOB2: a span is a B and the I tags of its type that follow it.

An I with no B opens no span. Labels are [n, N] indices into the tag names, with -1 on padding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING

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
    prefixes = {tag[:2] for tag in tags}
    return "B-" in prefixes and prefixes.isdisjoint({"E-", "S-", "L-", "U-"})


def count_spans(predicted: Tensor, gold: Tensor, tags: Sequence[str]) -> SpanCounts:
    """Compare predictions [n, N] with the gold [n, M]. Positions that lack gold count nowhere."""
    return SpanCounts(*_counts_by_row(predicted, gold, tags).sum(0).tolist())


def tally_spans(predicted: Tensor, gold: Tensor, tags: Sequence[str]) -> Tensor:
    """Span F1 for `Task.tally_items`, [n, 2]: twice each row's correct spans, and all spans."""
    ours, theirs, correct = _counts_by_row(predicted, gold, tags).unbind(1)
    return torch.stack([2 * correct, ours + theirs], 1)


def _counts_by_row(predicted: Tensor, gold: Tensor, tags: Sequence[str]) -> Tensor:
    """[n, 3], in the order of `SpanCounts`."""
    gold = gold.long()
    widened = torch.nn.functional.pad(
        predicted.long(), (0, gold.shape[1] - predicted.shape[1]), value=PADDING
    )
    predicted = torch.where(gold == PADDING, PADDING, widened)
    ours, theirs = _ends(predicted, tags), _ends(gold, tags)
    correct = (ours > 0) & (ours == theirs) & (predicted == gold)
    return torch.stack([(ours > 0).sum(1), (theirs > 0).sum(1), correct.sum(1)], 1)


def list_spans(labels: Tensor, tags: Sequence[str]) -> list[list[Span]]:
    """The spans in each row of `labels` [n, N], from left to right."""
    ends = _ends(labels.long(), tags)
    spans: list[list[Span]] = [[] for _ in range(len(labels))]
    opens = ends > 0
    found = zip(opens.nonzero().tolist(), labels[opens].tolist(), ends[opens].tolist(), strict=True)
    for (row, start), label, end in found:
        spans[row].append(Span(tags[label][2:], start, end))
    return spans


def describe_tags(
    labels: Tensor, sentences: Sequence[Sequence[str]], tags: Sequence[str]
) -> list[dict[str, Any]]:
    """Each sentence's `words`, `tags` and, for BIO tags, `spans`, for `Task.describe`."""
    described: list[dict[str, Any]] = [
        {"words": words, "tags": [tags[label] for label in row[: len(words)]]}
        for words, row in zip(sentences, labels.tolist(), strict=True)
    ]
    if are_bio(tags):
        for entry, spans in zip(described, list_spans(labels, tags), strict=True):
            entry["spans"] = [
                span._asdict() | {"text": " ".join(entry["words"][span.start : span.end])}
                for span in spans
            ]
    return described


def _ends(labels: Tensor, tags: Sequence[str]) -> Tensor:
    """[n, N]: where a span starts, its end; elsewhere 0."""
    names = [*tags, "O"]  # Padding, -1, finds the last entry.
    types: dict[str, int] = {}
    kind = torch.tensor(
        [types.setdefault(n[2:], len(types)) if n[:2] in ("B-", "I-") else -1 for n in names]
    )[labels]
    begins = torch.tensor([name.startswith("B-") for name in names])[labels]
    continued = (kind[:, 1:] == kind[:, :-1]) & ~begins[:, 1:]
    width = labels.shape[1]
    stops = torch.arange(1, width + 1).repeat(len(labels), 1)
    stops[:, :-1].masked_fill_(continued, width)
    return stops.flip(1).cummin(1).values.flip(1) * begins

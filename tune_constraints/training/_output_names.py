"""How a task's outputs are shown to people, with one head or several."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue
from torch import Tensor

from tune_constraints.constraints import PADDING, Heads
from tune_constraints.core._items import Shown


@dataclass(frozen=True)
class OutputNames:
    """What `errors`, the report and `predict` call labels and positions. By default, numbers.

    Attributes:
        labels: The name of each label index.
        positions: The name of each position, where positions have fixed meanings.
        multi_label: Whether each position is a label that applies (1) or not (0). An output is
            then shown as the list of the `positions` that apply.
        single: Whether the answer is the label at the first position alone, and not a list. By
            default it is when there is only one position.
        decode: Shows a whole output, given its labels without padding; for generated text.
    """

    labels: Sequence[str] | None = None
    positions: Sequence[str] | None = None
    multi_label: bool = False
    single: bool | None = None
    decode: Callable[[list[int]], str] | None = None

    def label(self, index: int) -> str | int:
        """The name of a label, or its number if it has none."""
        if self.multi_label and self.labels is None:
            return "yes" if index else "no"
        return _named(self.labels, index)

    def label_at(self, position: int, index: int) -> str | int:
        """The name of a label at that position."""
        return self.label(index)

    def position(self, index: int) -> str | int:
        """The name of a position, or its number if it has none."""
        return _named(self.positions, index)

    def show(self, labels: Tensor, width: int) -> list[Shown]:
        """Each row of `labels` [n, N] as a JSON value, for a task whose gold has this width."""
        rows = _without_end_padding(labels)
        if self.decode is not None:
            return [self.decode([label for label in row if label != PADDING]) for row in rows]
        if self.multi_label:
            return [[self.position(at) for at, on in enumerate(row) if on == 1] for row in rows]
        names = {label: self.label(label) for label in labels.unique().tolist() if label != PADDING}
        if self._is_single(width):
            return [names.get(row[0]) if row else None for row in rows]
        return [list(map(names.get, row)) for row in rows]

    def show_probabilities(self, probabilities: Tensor, labels: Tensor) -> list[JsonValue]:
        """Each row of `probabilities` [n, N, C] by name, at the real positions of `labels`."""
        if self.multi_label:
            names = [str(self.position(at)) for at in range(probabilities.shape[1])]
            return [dict(zip(names, row, strict=True)) for row in probabilities[..., 1].tolist()]
        names = [str(self.label(index)) for index in range(probabilities.shape[2])]
        shown: list[JsonValue] = []
        for row, real in zip(probabilities, labels != PADDING, strict=True):
            dicts: list[JsonValue] = [
                dict(zip(names, at, strict=True)) for at in row[real].tolist()
            ]
            shown.append(dicts[0] if dicts and self._is_single(labels.shape[1]) else dicts)
        return shown

    @property
    def counts_words(self) -> bool:
        """Whether `count` goes by the words of the text, as it does if labels have no names."""
        return self.decode is not None and self.labels is None

    def count(self, labels: Tensor) -> dict[str, int]:
        """How often each label occurs in `labels` [n, N]."""
        if self.counts_words:
            return dict(Counter(w for text in self.show(labels, 0) for w in str(text).split()))
        occurrences, name = labels[labels != PADDING], self.label
        if self.multi_label:
            occurrences, name = (labels == 1).nonzero()[:, 1], self.position
        counts: Counter[str] = Counter()
        indices, totals = occurrences.unique(return_counts=True)
        for index, count in zip(indices.tolist(), totals.tolist(), strict=True):
            counts[str(name(index))] += count
        return dict(counts)

    def _is_single(self, width: int) -> bool:
        return width == 1 if self.single is None else self.single


def _named(names: Sequence[str] | None, index: int) -> str | int:
    return names[index] if names is not None and 0 <= index < len(names) else index


def _without_end_padding(labels: Tensor) -> list[list[int]]:
    lengths = (labels != PADDING).flip(1).cummax(1).values.sum(1).tolist()
    return [row[:length].tolist() for row, length in zip(labels.numpy(), lengths, strict=True)]


class HeadNames(OutputNames):
    """What `Task.name_outputs` returns for an output with `Heads`.

    An output is shown as a dict by head, a position as `HEAD[3]`, and a label in a count as
    `HEAD:LABEL`.

    Attributes:
        heads: As given.
    """

    def __init__(self, heads: Heads) -> None:
        super().__init__([f"{h.name}:{label}" for h in heads.values() for label in h.labels])
        self.heads = heads
        self._parts = [
            (head, OutputNames(labels=head.labels, single=head.positions == 1))
            for head in heads.values()
        ]

    def position(self, index: int) -> str:
        """The head and the position of a column."""
        head, at = self.heads.locate(index)
        return head.name if head.positions == 1 else f"{head.name}[{at}]"

    def label_at(self, position: int, index: int) -> str:
        """The name of a label in that column's head."""
        return self.heads.locate(position)[0].labels[index]

    def show(self, labels: Tensor, width: int) -> list[Shown]:
        """Each row of `labels` [n, N] as a dict by head."""
        return self._by_row([names.show(head.of(labels), width) for head, names in self._parts])

    def show_probabilities(self, probabilities: Tensor, labels: Tensor) -> list[JsonValue]:
        """Each row of `probabilities` [n, N, C] as a dict by head."""
        shown = []
        for head, names in self._parts:
            head_probabilities = probabilities[:, head.columns, : len(head.labels)]
            shown.append(names.show_probabilities(head_probabilities, head.of(labels)))
        return self._by_row(shown)

    def count(self, labels: Tensor) -> dict[str, int]:
        """How often each label of each head occurs in `labels` [n, N]."""
        return {
            f"{head.name}:{label}": count
            for head, names in self._parts
            for label, count in names.count(head.of(labels)).items()
        }

    def _by_row(self, by_head: list[list[Any]]) -> list[Any]:
        return [dict(zip(self.heads, row, strict=True)) for row in zip(*by_head, strict=True)]

"""STE's distribution on a CPU, where whatever repeats in a batch is computed once.

Sources repeat, and a trained model's draws mostly coincide. Finding the repeats reads values, for
which a GPU would have to wait.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Draws
from tune_constraints.tasks._ste._model import (
    TOKENS,
    Seq2Seq,
    Translations,
    decoder_step,
    drawn_token,
)
from tune_constraints.tasks._ste._strings import END


class DistinctTranslations(Translations):
    """Equal to `Translations` up to rounding, and it gives each draw the same random numbers."""

    def __init__(self, model: Seq2Seq, source: Tensor) -> None:
        distinct, self._source_of = _distinct(source)
        super().__init__(model, distinct)

    def top1(self) -> Draws:
        with torch.inference_mode():  # It takes a fifth off these small operations.
            labels = super().top1().labels
        return _Draws(labels[:, self._source_of], self._needed_log_probs)

    def sample(self, k: int, generator: torch.Generator | None = None) -> Draws:
        with torch.inference_mode():
            steps = list(self._drawn_tokens(k, generator))
        return _Draws(torch.stack(steps, -1).view(k, -1, len(steps)), self._needed_log_probs)

    def log_probs(self, labels: Tensor) -> Tensor:
        sources = self._source_of.repeat(len(labels))
        return self._score_once(sources, labels.flatten(0, 1)).view_as(labels)

    def _drawn_tokens(self, k: int, generator: torch.Generator | None) -> Iterator[Tensor]:
        """Each step's tokens, [K * B]. Draws that agree so far share a row of the decoder."""
        step = decoder_step(self._model)
        row_of = self._source_of.repeat(k)
        ended = torch.zeros_like(row_of, dtype=torch.bool)
        hidden, cell = (part[0] for part in self._state)
        token = torch.full((len(hidden),), END)
        for uniform in self._uniform(len(row_of), generator):
            logits, hidden, cell = step(token, hidden, cell)
            drawn = drawn_token(logits.softmax(-1).index_select(0, row_of), uniform)
            yield drawn.masked_fill(ended, PADDING)
            ended |= drawn == END
            if ended.all():
                return
            # Each pair of a row and a token becomes a row. The draws that have ended all get one.
            pairs = drawn.add(row_of, alpha=TOKENS).masked_fill_(ended, END)
            taken = torch.zeros(len(hidden) * TOKENS, dtype=torch.long).index_fill_(0, pairs, 1)
            row_of = (taken.cumsum(0) - 1).index_select(0, pairs)
            parent, token = taken.view(-1, TOKENS).nonzero(as_tuple=True)
            hidden, cell = hidden.index_select(0, parent), cell.index_select(0, parent)

    def _needed_log_probs(self, labels: Tensor, needed: Tensor) -> Tensor:
        """`log_probs` for the draws that are `needed` [K, B], and 0 for the others."""
        draw, example = needed.nonzero(as_tuple=True)
        if not len(draw):  # Each parameter still gets a gradient, of zeros.
            nothing = torch.cat([own.flatten()[:0] for own in self._model.parameters()])
            return nothing.sum().expand(labels.shape)
        found = self._score_once(self._source_of[example], labels[draw, example])
        return found.new_zeros(labels.shape).index_put((draw, example), found)

    def _score_once(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Token log-probabilities of `targets` [R, T], for the distinct `sources` [R] by number."""
        pairs, pair_of = _distinct(torch.column_stack([sources, targets]))
        state = tuple(part.index_select(1, pairs[:, 0]) for part in self._state)
        return self._score(state, pairs[:, 1:]).index_select(0, pair_of)


class _Draws(Draws):
    """`score` is called with the labels, and with which of the draws are needed."""

    def __init__(self, labels: Tensor, score: Callable[[Tensor, Tensor], Tensor]) -> None:
        every = torch.ones(labels.shape[:2], dtype=torch.bool)
        super().__init__(labels, lambda: score(labels, every))
        self._score = score

    def _weighted_by(self, weights: Tensor) -> Draws:
        return Draws(self.labels, lambda: self._score(self.labels, weights != 0))


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows, and the place of each row among them. `unique` is slow on rows."""
    array = np.ascontiguousarray(rows.numpy())
    as_bytes = array.view(f"V{array[0].nbytes}")[:, 0]
    _, first, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return torch.from_numpy(array[first]), torch.from_numpy(places)

"""STE's sequence-to-sequence LSTM, and its distribution over targets.

On a CPU, `DistinctTranslations` computes once whatever repeats in a batch: sources repeat, and a
trained model's draws mostly coincide. Finding the repeats reads values, for which a GPU would have
to wait.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Draws, Output
from tune_constraints.devices._tensors import is_stacked
from tune_constraints.tasks._ste._strings import END, LONGEST

TOKENS = END + 1
_SPARE_STEPS = 3


class Seq2Seq(nn.Module):
    """The end mark also serves as the source's padding and as the decoder's first input."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, hidden)
        self.encoder = nn.LSTM(hidden, hidden)
        self.decoder = nn.LSTM(hidden, hidden)
        self.out = nn.Linear(hidden, TOKENS)


class Translations(Output):
    """Targets for the sources [B, S]. Each is cut off a few steps past the longest right one."""

    def __init__(self, model: Seq2Seq, source: Tensor) -> None:
        self._model = model
        # Every source is padded to one width, so its encoding does not depend on its batch.
        width = max(source.shape[1], 2 * LONGEST)
        source = nn.functional.pad(source, (width - source.shape[1], 0), value=PADDING)
        _, self._state = model.encoder(model.embedding(source.T.remainder(TOKENS)))
        self._steps = 3 * width // 2 + 1 + _SPARE_STEPS

    def top1(self) -> Draws:
        return self._decode(1, lambda logits, _: logits.argmax(-1))

    def sample(self, k: int, generator: torch.Generator | None = None) -> Draws:
        uniform = self._uniform(k * self._state[0].shape[1], generator)
        return self._decode(k, lambda logits, at: drawn_token(logits.softmax(-1), uniform[at]))

    def log_probs(self, labels: Tensor) -> Tensor:
        """The log-probability of each token of `labels` [K, B, T], and 0 on padding."""
        state = tuple(part.repeat(1, len(labels), 1) for part in self._state)
        return self._score(state, labels.flatten(0, 1)).reshape_as(labels)

    def _uniform(self, rows: int, generator: torch.Generator | None) -> Tensor:
        """All the steps' random numbers, so that how soon decoding stops changes no others."""
        return torch.rand((self._steps, rows, 1), generator=generator, device=self._state[0].device)

    def _score(self, state: tuple[Tensor, ...], targets: Tensor) -> Tensor:
        """The same for `targets` [R, T], each from its row of the encoder's `state`."""
        tokens = targets.T.remainder(TOKENS)
        inputs = nn.functional.pad(tokens[:-1], (0, 0, 1, 0), value=END)
        hidden, _ = self._model.decoder(self._model.embedding(inputs), state)
        # A softmax over so few tokens is five times as fast when they are not the last axis.
        log_probs = self._model.out(hidden).float().permute(2, 0, 1).log_softmax(0)
        return torch.where(targets != PADDING, log_probs.gather(0, tokens[None])[0].T, 0.0)

    def _decode(self, k: int, choose: Callable[[Tensor, int], Tensor]) -> Draws:
        """Draws tokens without a graph; their gradient comes from one fused pass afterwards."""
        with torch.no_grad():
            step = decoder_step(self._model)
            hidden, cell = (part[0].repeat(k, 1) for part in self._state)
            token = torch.full_like(hidden[:, 0], END, dtype=torch.long)
            ended = torch.zeros_like(token, dtype=torch.bool)
            steps = []
            for at in range(self._steps):
                logits, hidden, cell = step(token, hidden, cell)
                token = choose(logits, at)
                steps.append(token.masked_fill(ended, PADDING))
                ended = ended | (token == END)
                if is_readable(ended) and ended.all():
                    break
        labels = torch.stack(steps, -1).view(k, -1, len(steps))
        return Draws(labels, lambda: self.log_probs(labels))


def is_readable(tensor: Tensor) -> bool:
    """Whether its values may be read: a GPU would have to wait, and a cohort's `vmap` cannot."""
    return tensor.is_cpu and not is_stacked(tensor)


def drawn_token(probs: Tensor, uniform: Tensor) -> Tensor:
    """A token from each row of `probs` [R, tokens], by its `uniform` number [R, 1]."""
    cumulative = probs.cumsum(-1)
    return (uniform * cumulative[:, -1:] >= cumulative[:, :-1]).sum(-1)


def decoder_step(model: Seq2Seq) -> Callable[[Tensor, Tensor, Tensor], tuple[Tensor, ...]]:
    """From tokens [R] and the LSTM's two states [R, H], to the next logits and the new states.

    The step is written out, so that each token's input is projected once. That takes two thirds
    of the time of calling `nn.LSTM` at each step.
    """
    lstm: Any = model.decoder
    bias = lstm.bias_ih_l0 + lstm.bias_hh_l0
    from_token = torch.addmm(bias, model.embedding.weight, lstm.weight_ih_l0.T)
    from_hidden, out_weight, out_bias = lstm.weight_hh_l0.T, model.out.weight.T, model.out.bias

    def step(token: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        gates = torch.addmm(from_token.index_select(0, token), hidden, from_hidden)
        write, keep, _, read = gates.sigmoid().chunk(4, 1)
        cell = torch.addcmul(keep * cell, write, gates.chunk(4, 1)[2].tanh())
        hidden = read * cell.tanh()
        return torch.addmm(out_bias, hidden, out_weight).float(), hidden, cell

    return step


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
            nothing = torch.cat([weight.flatten()[:0] for weight in self._model.parameters()])
            return nothing.sum().expand(labels.shape)
        log_probs = self._score_once(self._source_of[example], labels[draw, example])
        return log_probs.new_zeros(labels.shape).index_put((draw, example), log_probs)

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

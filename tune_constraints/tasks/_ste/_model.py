"""STE's sequence-to-sequence LSTM, and its distribution over targets."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Draws, Output, sample_labels
from tune_constraints.tasks._ste._strings import END, LONGEST

_TOKENS = END + 1
_SPARE_STEPS = 3


class Seq2Seq(nn.Module):
    """The end mark also serves as the source's padding and as the decoder's first input."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_TOKENS, hidden)
        self.encoder = nn.LSTM(hidden, hidden)
        self.decoder = nn.LSTM(hidden, hidden)
        self.out = nn.Linear(hidden, _TOKENS)


class Translations(Output):
    """Targets for the sources [B, S]. Each is cut off a few steps past the longest right one."""

    def __init__(self, model: Seq2Seq, source: Tensor) -> None:
        self._model = model
        # Every source is padded to one width, so its encoding does not depend on its batch.
        width = max(source.shape[1], 2 * LONGEST)
        source = nn.functional.pad(source, (width - source.shape[1], 0), value=PADDING)
        _, self._state = model.encoder(model.embedding(source.T.remainder(_TOKENS)))
        self._steps = 3 * width // 2 + 1 + _SPARE_STEPS

    def top1(self) -> Draws:
        return self._decode(1, lambda logits: logits.argmax(-1))

    def sample(self, k: int, generator: torch.Generator | None = None) -> Draws:
        return self._decode(k, lambda logits: sample_labels(logits.softmax(-1), 1, generator)[:, 0])

    def log_probs(self, labels: Tensor) -> Tensor:
        """The log-probability of each token of `labels` [K, B, T], and 0 on padding."""
        k, size, _ = labels.shape
        tokens = labels.flatten(0, 1).T.remainder(_TOKENS)
        inputs = nn.functional.pad(tokens[:-1], (0, 0, 1, 0), value=END)
        state = tuple(part.repeat(1, k, 1) for part in self._state)
        hidden, _ = self._model.decoder(self._model.embedding(inputs), state)
        chosen = self._model.out(hidden).float().log_softmax(-1).gather(-1, tokens.unsqueeze(-1))
        return torch.where(labels != PADDING, chosen[..., 0].T.reshape(k, size, -1), 0.0)

    def _decode(self, k: int, choose: Callable[[Tensor], Tensor]) -> Draws:
        """Draws tokens without a graph; their gradient comes from one fused pass afterwards."""
        model = self._model
        lstm: Any = model.decoder
        # The LSTM's step is written out, so that each token's input is projected once. For 32
        # sources on one CPU thread, decoding takes 13 ms for 1 draw and 21 ms for 10, where calling
        # `nn.LSTM` at each step takes 21 ms and 30 ms.
        with torch.no_grad():
            from_token = torch.addmm(
                lstm.bias_ih_l0 + lstm.bias_hh_l0, model.embedding.weight, lstm.weight_ih_l0.T
            )
            hidden, cell = (part[0].repeat(k, 1) for part in self._state)
            token = torch.full_like(hidden[:, 0], END, dtype=torch.long)
            ended = torch.zeros_like(token, dtype=torch.bool)
            steps = []
            for _ in range(self._steps):
                gates = torch.addmm(from_token.index_select(0, token), hidden, lstm.weight_hh_l0.T)
                write, keep, _, read = gates.sigmoid().chunk(4, 1)
                cell = torch.addcmul(keep * cell, write, gates.chunk(4, 1)[2].tanh())
                hidden = read * cell.tanh()
                token = choose(model.out(hidden).float())
                steps.append(token.masked_fill(ended, PADDING))
                ended = ended | (token == END)
                if token.device.type == "cpu" and ended.all():  # A GPU would have to wait.
                    break
        labels = torch.stack(steps, -1).view(k, -1, len(steps))
        return Draws(labels, lambda: self.log_probs(labels))

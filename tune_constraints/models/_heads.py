"""Trainable layers on top of a backbone's features: heads for texts and for words, and a BiLSTM."""

import heapq
import math

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch

# The extra input at a gap: large enough to saturate every gate, and within float16's range.
_GAP_INPUT = 1e4


def lay_out(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Arrange sequences whose W words are given one after another, on the CPU.

    Returns `gaps` [steps, lanes], true where no word lies, and each word's flat index in it, [W].
    """
    sizes = lengths.numpy()
    lanes = math.ceil((sizes.sum() + len(sizes)) / (sizes.max() + 1))
    filled = [(0, lane) for lane in range(lanes)]
    first = np.empty(len(sizes), np.int64)
    order = np.argsort(-sizes, kind="stable")
    for sequence, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        used, lane = filled[0]
        first[sequence] = used * lanes + lane
        heapq.heapreplace(filled, (used + size + 1, lane))
    places = np.repeat(first - (sizes.cumsum() - sizes) * lanes, sizes)
    places += np.arange(len(places)) * lanes
    gaps = np.ones((max(filled)[0] - 1, lanes), bool)
    gaps.flat[places] = False
    return torch.from_numpy(gaps), torch.from_numpy(places)


class BiLSTM(nn.Module):
    """From words [W, `width`] and their `lay_out` to states [W, 2 * `hidden`].

    It computes almost no padding. Padding a batch to its longest sequence triples the work, and
    `PackedSequence` leaves the fast CPU kernel. So sequences lie end to end in a few lanes of about
    equal length, with a gap after each. At a gap, an extra input closes every gate, which sets the
    state to zero in both directions.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width + 1, hidden, bidirectional=True)
        self._shut_gates()

    def forward(self, words: Tensor, gaps: Tensor, places: Tensor) -> Tensor:
        """The state at each word. No sequence sees another."""
        self._shut_gates()
        shut = gaps.view(-1, 1).to(words.dtype) * _GAP_INPUT
        laid = words.new_zeros(len(shut), words.shape[1]).index_copy(0, places, words)
        states = self.lstm(torch.cat([laid, shut], 1).unflatten(0, gaps.shape))[0]
        return states.flatten(0, 1).index_select(0, places)

    def _shut_gates(self) -> None:
        """Set the extra input's weights, undoing whatever weight decay or an update did to them.

        They have no gradient: their input is 0 at words, and saturates at gaps. Writing to `data`
        keeps valid the graph of an earlier pass in the same step, which saw these same values.
        In a cohort, the trials' stacked weights are reached by removing `vmap`'s wrapper.
        """
        for name in ("weight_ih_l0", "weight_ih_l0_reverse"):
            torch.func.debug_unwrap(getattr(self.lstm, name)).data[..., -1].fill_(-1)


def text_head(
    width: int, labels: int, *, hidden: int, dropout: float = 0.0, hidden_layers: int = 1
) -> nn.Sequential:
    """From features [..., `width`] to logits [..., `labels`].

    Each hidden layer is linear, ReLU and dropout, and the last layer is linear.
    """
    layers: list[nn.Module] = []
    for inputs in [width] + [hidden] * (hidden_layers - 1):
        layers += [nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(hidden, labels))


class WordHead(nn.Module):
    """Two linear layers that tag words, with or without a BiLSTM between them.

    To read more than each word's own features, override `build_first_layer` and `first_layer`.

    Args:
        width: The number of features of a word.
        labels: The number of tags.
        hidden: The width of the first layer, and of the BiLSTM's two directions together.
        dropout: The share of the first layer's outputs that training drops.
        recurrent: Whether there is a BiLSTM. `word_batch` needs the same value.
    """

    def __init__(
        self, width: int, labels: int, *, hidden: int, dropout: float = 0.0, recurrent: bool = False
    ) -> None:
        super().__init__()
        self.build_first_layer(width, hidden, dropout)
        each_direction = hidden // 2
        self.lstm = BiLSTM(hidden, each_direction) if recurrent else None
        self.output = nn.Linear(2 * each_direction if recurrent else hidden, labels)

    def build_first_layer(self, width: int, hidden: int, dropout: float) -> None:
        """Create the modules that `first_layer` uses."""
        self.word: nn.Module = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout)
        )

    def first_layer(self, batch: Batch) -> Tensor:
        """The state of each word, [W, `hidden`]."""
        return self.word(batch["features"])

    def forward(self, batch: Batch) -> Tensor:
        """Logits [W, `labels`] for the words of a `word_batch`."""
        states = self.first_layer(batch)
        if self.lstm is not None:
            states = self.lstm(states, batch["gaps"], batch["places"])
        return self.output(states)

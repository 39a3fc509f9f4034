"""Two linear layers from vectors [inputs, B, D] to logits [slots, B, 3]."""

import torch
from torch import Tensor, nn

from tune_constraints.data import NLI_LABELS
from tune_constraints.models import text_head
from tune_constraints.tasks._nli._options import NLIOptions
from tune_constraints.tasks._nli._rules import Slots


def make_head(width: int, options: NLIOptions, siamese_scale: float = 1.0) -> nn.Module:
    if options.pairing == "siamese":
        return SiameseHead(width, options.hidden, options.dropout, siamese_scale)
    return CrossHead(width, options.hidden, options.dropout)


class CrossHead(nn.Module):
    """Each input is one slot's two sentences, encoded together."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        first, *rest = text_head(width, len(NLI_LABELS), hidden=hidden, dropout=dropout)
        self.hidden, self.output = first, nn.Sequential(*rest)

    def forward(self, vectors: Tensor, slots: Slots) -> Tensor:
        return self.output(self.hidden(vectors))


class SiameseHead(nn.Module):
    """Each input is a sentence, and the slot (u, v) has the features [u, v, |u - v|, u * v].

    The first layer is applied block by block, since slots have blocks in common: mirrored slots
    share |u - v| and u * v. That halves the arithmetic. u and v are the inputs times `scale`.
    """

    def __init__(self, width: int, hidden: int, dropout: float, scale: float = 1.0) -> None:
        super().__init__()
        self._scale = scale
        whole, *rest = text_head(4 * width, len(NLI_LABELS), hidden=hidden, dropout=dropout)
        assert isinstance(whole, nn.Linear)
        self.first, self.second, self.difference, self.product = (
            nn.Parameter(block.contiguous().clone()) for block in whole.weight.detach().chunk(4, 1)
        )
        self.bias = whole.bias
        self.output = nn.Sequential(*rest)
        self._plans: dict[tuple[Slots, torch.device], tuple[slice, slice, bool, Tensor]] = {}

    def forward(self, vectors: Tensor, slots: Slots) -> Tensor:
        if (slots, vectors.device) not in self._plans:
            self._plans[slots, vectors.device] = _plan(slots, vectors.device)
        firsts, seconds, reflexive, sums = self._plans[slots, vectors.device]
        vectors = vectors * self._scale
        # Each unordered pair of sentences, once: (0, 1), and for triples (1, 2) and (2, 0).
        u, v = vectors.split(1) if len(vectors) == 2 else (vectors, vectors.roll(-1, 0))
        products = torch.cat([u * v, vectors[:2].square()]) if reflexive else u * v
        blocks = torch.cat(
            [
                nn.functional.linear(vectors[firsts], self.first),
                nn.functional.linear(vectors[seconds], self.second),
                nn.functional.linear((u - v).abs(), self.difference),
                nn.functional.linear(products, self.product, self.bias),
            ]
        )
        return self.output((sums @ blocks.flatten(1)).unflatten(1, blocks.shape[1:]))


def _plan(slots: Slots, device: torch.device) -> tuple[slice, slice, bool, Tensor]:
    """Which sentences come first and second, and which blocks each slot sums: [slots, blocks]."""
    firsts, seconds = (range(min(side), max(side) + 1) for side in zip(*slots, strict=True))
    pairs = [{0, 1}, {1, 2}, {2, 0}] if 2 in seconds else [{0, 1}]
    reflexive = any(i == j for i, j in slots)
    products = [*pairs, {0}, {1}] if reflexive else pairs
    sums = [
        [i == sentence for sentence in firsts]
        + [j == sentence for sentence in seconds]
        + [{i, j} == pair for pair in pairs + products]
        for i, j in slots
    ]
    return (
        slice(firsts.start, firsts.stop),
        slice(seconds.start, seconds.stop),
        reflexive,
        torch.tensor(sums, dtype=torch.float32).to(device),
    )

"""Judging outputs by looking them up, for rules that read few positions and name few labels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tune_constraints.constraints._output import PADDING

_MOST_ROWS, _WIDEST = 4096, 64


class TruthTable:
    """What `judge` says of every way to fill `positions`: from labels [..., N] to [..., G].

    A position holds padding, a label up to `last_label`, or a later one; no rule tells the later
    ones apart. Those are the digits of a row's number, which padding's -1 may make negative.
    """

    def __init__(
        self,
        judge: Callable[[Tensor], Tensor],
        positions: Sequence[int],
        last_label: int,
        device: torch.device,
    ) -> None:
        self._other = last_label + 1
        digits = torch.arange(PADDING, self._other + 1)
        fillings = torch.cartesian_prod(*[digits] * len(positions)).view(-1, len(positions))
        labels = torch.zeros(len(fillings), max(positions) + 1, dtype=torch.long)
        labels[:, positions] = fillings
        places = torch.zeros_like(labels[0])
        places[positions] = len(digits) ** torch.arange(len(positions))
        verdicts = judge(labels)
        rows = torch.empty_like(verdicts).index_copy_(0, labels @ places % len(labels), verdicts)
        self._places, self._rows, self._any = (t.to(device) for t in (places, rows, rows.any(-1)))

    @staticmethod
    def fits(positions: Sequence[int], last_label: int) -> bool:
        return max(positions) < _WIDEST and (last_label + 3) ** len(positions) <= _MOST_ROWS

    def all(self, labels: Tensor) -> Tensor:
        """[..., G]."""
        return self._rows[self._number(labels)]

    def any(self, labels: Tensor) -> Tensor:
        """[...]: whether any of the G is true."""
        return self._any.take(self._number(labels))

    def _number(self, labels: Tensor) -> Tensor:
        if labels.shape[-1] > len(self._places):
            labels = labels[..., : len(self._places)]
        return (labels.clamp(PADDING, self._other) * self._places).sum(-1)

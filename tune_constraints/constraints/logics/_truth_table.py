"""Judging outputs by looking them up, for rules that read few positions and name few labels.

For 10 draws of 64 examples on one CPU core, `Group.violated` takes 22 microseconds with a table
and 227 without for four transitivity rules of NLI, and 29 against 60 for one symmetry rule.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tune_constraints._devices import is_stacked
from tune_constraints.constraints._output import PADDING

_MOST_ROWS = 4096  # Building a table judges every row once.
_WIDEST = 64  # A lookup reads every position up to the last one that a rule names.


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
        self._other, self._width = last_label + 1, max(positions) + 1
        digits = torch.arange(PADDING, self._other + 1)
        fillings = torch.cartesian_prod(*[digits] * len(positions)).view(-1, len(positions))
        labels = torch.zeros(len(fillings), self._width, dtype=torch.long)
        labels[:, positions] = fillings
        places = torch.zeros_like(labels[0])
        places[positions] = len(digits) ** torch.arange(len(positions))
        verdicts = judge(labels)
        rows = torch.empty_like(verdicts).index_copy_(0, labels @ places % len(labels), verdicts)
        self._places, self._rows, self._any = (t.to(device) for t in (places, rows, rows.any(-1)))

    @staticmethod
    def fits(positions: Sequence[int], last_label: int) -> bool:
        """Whether the table would be small enough to be worth building."""
        digits = last_label + 3  # Padding, the labels from 0 to `last_label`, and any later one.
        return max(positions) < _WIDEST and digits ** len(positions) <= _MOST_ROWS

    def violations(self, labels: Tensor) -> Tensor:
        """Which groundings each output violates: [..., G]."""
        return self._rows[self._number(labels)]

    def violated(self, labels: Tensor) -> Tensor:
        """Whether each output violates any grounding: [...]."""
        number = self._number(labels)
        if is_stacked(number):
            return self._any[number]  # `take` is faster, but `vmap` has no rule for it.
        return self._any.take(number)

    def _number(self, labels: Tensor) -> Tensor:
        if labels.shape[-1] > self._width:
            labels = labels[..., : self._width]
        return (labels.clamp(PADDING, self._other) * self._places).sum(-1)

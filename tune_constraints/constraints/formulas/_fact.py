"""The atom that reads the input, and not a prediction."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tune_constraints.constraints.formulas._formula import (
    Formula,
    Given,
    Indices,
    Position,
    as_indices,
    common_length,
)
from tune_constraints.constraints.logics._situated import BatchValuation
from tune_constraints.constraints.logics._valuation import Valuation


class Fact(Formula):
    """A column of the batch has `value`. It is wholly true or false, and has no gradient.

    A negative entry means that the fact is unknown or on padding, and the grounding then does not
    count.

    Args:
        name: A column of integers or booleans, [B] or [B, M].
        value: An integer from 0, or a list of them. The default asks whether a boolean is true.
        at: Which of the M entries to read. It may be a list, or `EACH` for all of them.

    Attributes:
        values: The values, as integers.
        given: The column and its entries.
    """

    def __init__(self, name: str, value: Indices = 1, at: Indices | Position = 0) -> None:
        super().__init__()
        self.values, self.given = as_indices(value, "value"), Given(name, at)
        self.length = common_length("Fact", self.values, self.given.entries)
        self.ranges_over_positions = self.given.entries is None
        self._needs_batch = True
        self._copies: dict[torch.device, Tensor] = {}

    def truth(self, valuation: Valuation) -> Tensor:
        assert isinstance(valuation, BatchValuation)
        if valuation.device not in self._copies:
            self._copies[valuation.device] = self.values.to(valuation.device)
        return valuation.constant(self.given._read(valuation) == self._copies[valuation.device])

    def _givens(self) -> Iterator[Given]:
        yield self.given

    def _real_in(self, valuation: Valuation) -> Tensor:
        return self.given._read(valuation) >= 0

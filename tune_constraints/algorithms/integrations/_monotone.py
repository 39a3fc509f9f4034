from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from tune_constraints.algorithms._base import Term
from tune_constraints.algorithms.integrations._base import WeightedSum
from tune_constraints.core import Settings


class Monotone(WeightedSum["Monotone.Options"]):
    """g_sup + the sum over groups of lambda g_con, by dual ascent (Song and Lee 2024).

    Each group's lambda starts at 0, and after each step lambda += `dual_lr` * v, where v >= 0 is
    the group's measured violation.

    Attributes:
        lambdas: Each group's present lambda, by name.
    """

    name = "monotone"

    class Options(Settings):
        """`dual_lr` is the learning rate of each lambda."""

        dual_lr: float = Field(0.01, gt=0)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.lambdas: dict[str, Tensor] = {}
        self._violations: list[tuple[str, Tensor]] = []

    def _total(self, supervised: Tensor, terms: Mapping[str, Term]) -> Tensor:
        total = supervised
        for group, term in terms.items():
            if group not in self.lambdas:
                self.lambdas[group] = torch.zeros_like(term.violation)
            total = total + self.lambdas[group] * term.loss
            self._violations.append((group, term.violation))
        return total

    def finish(self, parameters: Sequence[Tensor]) -> None:
        for group, violation in self._violations:
            self.lambdas[group] += self.options.dual_lr * violation
        self._violations.clear()

    def _state_tensors(self) -> list[dict[str, Tensor]]:
        return [self.lambdas]

    def state_dict(self) -> dict[str, Tensor]:
        return copied(self.lambdas)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.lambdas = copied(state)

    def logs(self) -> dict[str, float]:
        return {f"lambda_{group}": float(value) for group, value in self.lambdas.items()}


def copied(state: Mapping[str, Tensor], prefix: str = "") -> dict[str, Tensor]:
    """Copies of the tensors whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v.clone() for k, v in state.items() if k.startswith(prefix)}

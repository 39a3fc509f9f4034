from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from tune_constraints.algorithms.integrations._monotone import Monotone, copied


class PrimalDual(Monotone):
    """Like `Monotone`, but a group's lambda falls again once its violation v is under `target`.

    Both start at 0, and after each step:

        dual = max(0, dual + `dual_lr` * (v - `target`))
        lambda = max(0, dual + `damping` * (v - `target`))

    Attributes:
        lambdas: Each group's lambda for the next step, by name.
        duals: The same without the damping.
    """

    name = "primal_dual"

    class Options(Monotone.Options):
        """`target` is the violation that is tolerated. `damping` works against oscillation."""

        target: float = Field(0.01, ge=0)
        damping: float = Field(0.0, ge=0)

    options: Options

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.duals: dict[str, Tensor] = {}

    def finish(self, parameters: Sequence[Tensor]) -> None:
        rate, target, damping = self.options.dual_lr, self.options.target, self.options.damping
        excess: dict[str, Tensor] = {}
        for group, part in self._violations:  # The parts of a step add up to its v.
            excess[group] = excess.get(group, -target) + part
            if group not in self.duals:
                self.duals[group] = torch.zeros_like(part)
            self.duals[group] += rate * part
        self._violations.clear()
        for group in excess:
            dual = self.duals[group].sub_(rate * target).clamp_(min=0)
            self.lambdas[group].copy_(dual + damping * excess[group]).clamp_(min=0)

    def _state_tensors(self) -> list[dict[str, Tensor]]:
        return [self.lambdas, self.duals]

    def state_dict(self) -> dict[str, Tensor]:
        lambdas = {f"lambda.{group}": value for group, value in self.lambdas.items()}
        return copied(lambdas | {f"dual.{group}": value for group, value in self.duals.items()})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.lambdas, self.duals = copied(state, "lambda."), copied(state, "dual.")

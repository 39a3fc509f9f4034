from functools import cached_property
from typing import Literal

from torch import Tensor

from tune_constraints.algorithms._base import Situation
from tune_constraints.algorithms.losses._reinforce import Reinforce
from tune_constraints.constraints import Batch, Draws, Group, Output, Semantics


class Real(Reinforce):
    """REINFORCE weighted by how badly each output violates (Song and Lee 2024).

        C = (1/k) sum_j degree(y_j) log p(y_j)

    `logic` and `implication` give the default degree of a rule, 1 - t.
    """

    name = "real"

    class Options(Reinforce.Options):
        """`logic` and `implication` choose the soft logic that measures a rule's degree."""

        logic: Literal["godel", "product", "lukasiewicz"] = "godel"
        implication: Literal["material", "residuum"] = "material"

    options: Options

    @classmethod
    def applies(cls, option: str, situation: Situation, samples: int | None) -> bool:
        if option in ("logic", "implication"):
            return any(not r.has_own_degree for group in situation.groups for r in group.rules)
        return super().applies(option, situation, samples)

    @cached_property
    def _semantics(self) -> Semantics:
        return Semantics(logic=self.options.logic, implication=self.options.implication)

    def weights(
        self, violated: Tensor, group: Group, output: Output, draws: Draws, batch: Batch
    ) -> Tensor:
        return group.degree(output, draws.labels, batch, self._semantics)

"""What the three projections share: Algorithm 1 of Song and Lee 2024, with a lambda."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from tune_constraints.algorithms.integrations._base import GradientIntegration, Weighted
from tune_constraints.core import InputError


def project(gradient: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """P(g, r) = g - (g.r / r.r) r if g.r < 0, else g; and whether g was changed."""
    dot, norm = gradient.dot(reference), reference.dot(reference)
    conflicts = (dot < 0) & (norm > 0)
    return gradient.addcmul(reference, torch.where(conflicts, dot / norm, 0.0), value=-1), conflicts


class Projection(GradientIntegration[Weighted]):
    """Removes from one gradient what opposes the running mean of the other.

    The means r_sup and r_con start at zero. They cover all steps so far, and are updated after
    projecting, from the projected gradients.

    Attributes:
        protects: The gradients whose means are not opposed: "sup", "con" or both.
        means: The running mean of each of them.
    """

    protects: ClassVar[tuple[str, ...]]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.means: dict[str, Tensor] = {}
        self._steps = 0
        self._projections = 0
        self._conflicts: Tensor | int = 0

    def combine(self, g_sup: Tensor, g_con: Tensor) -> Tensor:
        if not self.means:
            self.means = {side: torch.zeros_like(g_sup) for side in self.protects}
        gradients = {"sup": g_sup, "con": g_con}
        for side, mean in self.means.items():
            if len(mean) != len(g_sup):
                raise InputError(
                    f"{self.name} has running means over {len(mean)} weights, and this step trains "
                    f"{len(g_sup)}. A projection needs the same parameters in every step."
                )
            other = "con" if side == "sup" else "sup"
            gradients[other], conflicts = project(gradients[other], mean)
            self._conflicts = conflicts.long() + self._conflicts
            self._projections += 1
        self._steps += 1
        for side, mean in self.means.items():
            mean.lerp_(gradients[side], 1 / self._steps)
        return gradients["sup"].add(gradients["con"], alpha=self.options.weight)

    def state_dict(self) -> dict[str, Tensor]:
        means = {side: mean.clone() for side, mean in self.means.items()}
        return {"steps": torch.tensor(self._steps), **means}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        self.means = {side: state[side].clone() for side in self.protects if side in state}

    def logs(self) -> dict[str, float]:
        """`projection_rate`: the share of gradients that were changed since the last call."""
        conflicts, projections = int(self._conflicts), self._projections
        self._conflicts = self._projections = 0
        return {"projection_rate": conflicts / projections} if projections else {}

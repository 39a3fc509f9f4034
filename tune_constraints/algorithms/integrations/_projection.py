"""What the three projections share: Algorithm 1 of Song and Lee 2024, with a lambda."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from tune_constraints.algorithms.integrations._base import GradientIntegration, Weighted
from tune_constraints.core import InputError
from tune_constraints.devices._tensors import add_scaled, dot, per_trial


def project(gradient: Tensor, reference: Tensor, in_place: bool = False) -> tuple[Tensor, Tensor]:
    """P(g, r) = g - (g.r / r.r) r if g.r < 0, else g; and whether g was changed.

    Both are [weights], or [trials, weights] in a cohort.
    """
    along, norm = dot(gradient, reference), dot(reference, reference)
    conflicts = (along < 0) & (norm > 0)
    factor = torch.where(conflicts, -along / norm, 0.0)
    return add_scaled(gradient, reference, factor, in_place), conflicts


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
        self._counts: dict[str, Tensor] = {}  # Of all steps, and of what has yet to be logged.

    def combine(self, g_sup: Tensor, g_con: Tensor) -> Tensor:
        return self._combine(g_sup, g_con, in_place=False)

    def _combine(self, g_sup: Tensor, g_con: Tensor, in_place: bool) -> Tensor:
        if not self.means:
            self.means.update({side: torch.zeros_like(g_sup) for side in self.protects})
            self._reset_counts(g_sup.new_zeros(g_sup.shape[:-1], dtype=torch.long))
        gradients = {"sup": g_sup, "con": g_con}
        for side, mean in self.means.items():
            if mean.shape != g_sup.shape:
                raise InputError(
                    f"{self.name} has running means over {len(mean)} weights, and this step trains "
                    f"{len(g_sup)}. A projection needs the same parameters in every step."
                )
            self.means[side] = mean = mean.to(g_sup.dtype)
            other = "con" if side == "sup" else "sup"
            gradients[other], conflicts = project(gradients[other], mean, in_place)
            self._counts["conflicts"] += conflicts
        self._counts["projections"] += len(self.means)
        share = self._counts["steps"].add_(1).to(g_sup.dtype).reciprocal()
        for side, mean in self.means.items():
            mean.lerp_(gradients[side], per_trial(share, mean))
        return add_scaled(gradients["sup"], gradients["con"], self.options.weight, in_place)

    def _state_tensors(self) -> list[dict[str, Tensor]]:
        return [self.means, self._counts]

    def state_dict(self) -> dict[str, Tensor]:
        state = {"steps": self._counts.get("steps", torch.tensor(0)), **self.means}
        return {name: value.clone() for name, value in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.means = {side: state[side].clone() for side in self.protects if side in state}
        self._reset_counts(state["steps"].clone())

    def logs(self) -> dict[str, float]:
        """`projection_rate`: the share of gradients that were changed since the last call."""
        if not (projections := int(self._counts.get("projections", 0))):
            return {}
        conflicts = int(self._counts["conflicts"])
        self._counts["projections"].zero_()
        self._counts["conflicts"].zero_()
        return {"projection_rate": conflicts / projections}

    def _reset_counts(self, steps: Tensor) -> None:
        zeros = torch.zeros_like(steps)
        self._counts.update(steps=steps, projections=zeros, conflicts=zeros.clone())

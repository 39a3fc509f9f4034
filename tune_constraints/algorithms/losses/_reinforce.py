from abc import abstractmethod
from functools import cache, cached_property

import torch
from torch import Tensor

from tune_constraints.algorithms._base import Situation, Term
from tune_constraints.algorithms._drift import Rescorable, subtract_leave_one_out_mean
from tune_constraints.algorithms.losses._base import Loss
from tune_constraints.constraints import Batch, Draws, Group, Output
from tune_constraints.core import InputError, Settings


class Reinforce(Loss["Reinforce.Options"]):
    """C = (1/k) sum_j w_j log p(y_j), minimised, for weights w >= 0 that carry no gradient.

    With `control_variate` and k >= 2, the mean weight of the other draws is subtracted from each.
    That leaves the expected gradient as it is, and lowers its variance.
    """

    class Options(Settings):
        """`control_variate` lowers the gradient's variance, given two draws or more."""

        control_variate: bool = False

    @abstractmethod
    def weights(
        self, violated: Tensor, group: Group, output: Output, draws: Draws, batch: Batch
    ) -> Tensor:
        """w, [K, B], given `violated`: 1.0 for each draw that violates the group, else 0.0."""

    @classmethod
    def why_not(cls, situation: Situation) -> str | None:
        if situation.exploration.decodes:
            return None
        return f"{cls.name} needs decoded outputs, and {situation.exploration.name} gives none"

    @classmethod
    def applies(cls, option: str, situation: Situation, samples: int | None) -> bool:
        return option != "control_variate" or (samples or 1) >= 2

    def term(self, group: Group, output: Output, draws: Draws | None, batch: Batch) -> Term:
        if draws is None:
            raise InputError(f"{self.name} needs decoded outputs: explore with Top1 or Sampling")
        violated = group.violated(draws.labels, batch, output.may_have_padding).float()
        weights = self.weights(violated, group, output, draws, batch)
        tied = None
        if _generates_text(type(output)) and len(weights) > 1:
            tied = (weights == weights[:1]).all(0)
            self._ties.setdefault(group.name, []).append(tied)
        if self.options.control_variate:
            weights = subtract_leave_one_out_mean(weights)
            if tied is not None:  # Exactly 0, not a rounding error, so that none is rescored.
                weights = weights.masked_fill(tied, 0)
        log_prob = group.log_prob(draws._weighted_by(weights))
        return Term((weights * log_prob).mean(), violated.mean())

    def logs(self) -> dict[str, float]:
        """For generated text, `tied_GROUP`: the share of examples whose draws all weigh the same.

        Under `control_variate` they give no gradient. It covers the steps since the last call.
        """
        logs = {
            f"tied_{name}": torch.cat(ties).double().mean() for name, ties in self._ties.items()
        }
        self._ties.clear()
        return {name: float(share) for name, share in logs.items()}

    @cached_property
    def _ties(self) -> dict[str, list[Tensor]]:
        return {}


@cache
def _generates_text(kind: type) -> bool:
    """Cached, since checking a protocol takes as long as several of a small step's operations."""
    return issubclass(kind, Rescorable)

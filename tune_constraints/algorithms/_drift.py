"""The KL term that keeps a generative model near where constrained training began."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from tune_constraints.algorithms._base import Term
from tune_constraints.constraints import Draws

DRIFT = "kl_to_start"
"""The name of the option, and the key of its term among the groups'."""


@runtime_checkable
class Rescorable(Protocol):
    """An output that can score its draws under earlier weights, as `Generated` can."""

    def trained_weights(self) -> dict[str, Tensor]: ...

    def log_probs_under(self, weights: Mapping[str, Tensor], labels: Tensor) -> Tensor: ...


class Drift:
    """KL(p || q) over whole outputs, where q is the model as the first call finds it.

    Its gradient is E[(log p(y) - log q(y)) grad log p(y)], which draws from p estimate without
    bias. With several draws, the mean of the others' log-ratios is subtracted from each one's.

    Attributes:
        start: The trained weights of q.
    """

    def __init__(self) -> None:
        self.start: dict[str, Tensor] = {}
        self._estimates: list[Tensor] = []

    def term(self, output: Rescorable, draws: Draws) -> Term:
        """A loss with the gradient and the value of the estimate, and that value again."""
        self.start = self.start or output.trained_weights()
        log_p = draws.log_probs.sum(-1)
        ratios = log_p.detach() - output.log_probs_under(self.start, draws.labels).sum(-1)
        estimate = ratios.mean()
        self._estimates.append(estimate)
        surrogate = (subtract_leave_one_out_mean(ratios) * (log_p - log_p.detach())).mean()
        return Term(estimate + surrogate, estimate)

    def logs(self) -> dict[str, float]:
        """`train_kl`: the mean estimate since the last call."""
        estimates, self._estimates = self._estimates, []
        return {"train_kl": float(torch.stack(estimates).mean())} if estimates else {}


def subtract_leave_one_out_mean(weights: Tensor) -> Tensor:
    """Subtract from each of `weights` [K, B] the mean of its example's other draws, if any."""
    if len(weights) == 1:
        return weights
    return weights - (weights.sum(0) - weights) / (len(weights) - 1)

import torch

from tune_constraints.algorithms._base import Situation, Term
from tune_constraints.algorithms.losses._base import Loss
from tune_constraints.constraints import (
    Batch,
    Draws,
    Factorised,
    Group,
    Output,
    log_probability,
    why_not_exact,
)
from tune_constraints.core import InputError


class Exact(Loss):
    """C = -log P(all the group's constraints hold), by enumeration or a dynamic programme.

    Its measured violation is the probability of violating.
    """

    name = "exact"
    needs_longest_output = True

    @classmethod
    def why_not(cls, situation: Situation) -> str | None:
        if situation.exploration.decodes:
            return "exact sums over all outputs, so it goes only with exhaustive"
        reasons = (why_not_exact(group, situation.output) for group in situation.groups)
        return next((f"exact is out of reach: {reason}" for reason in reasons if reason), None)

    def term(self, group: Group, output: Output, draws: Draws | None, batch: Batch) -> Term:
        if not isinstance(output, Factorised):
            raise InputError("exact needs a factorised output")
        log_holds = log_probability(group, output, batch)
        return Term(-log_holds.mean(), -torch.expm1(log_holds.detach().clamp(max=0)).mean())

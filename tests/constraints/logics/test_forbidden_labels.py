"""A model may forbid a label with a logit of -inf. No loss or gradient becomes NaN."""

import pytest
import torch

from tests.constraints.logics.test_logics import FORMULAS
from tests.constraints.oracle import SEMANTICS, group_of, label, random_logits, truths
from tests.internals import unique_roles
from tune_constraints import algorithms as a
from tune_constraints.constraints import (
    EACH,
    Factorised,
    Group,
    Is,
    Semantics,
    bio_rule,
    hierarchy_rule,
)

FILLS = pytest.mark.parametrize("fill", [-torch.inf, torch.finfo(torch.float32).min])


def forbidding(fill, classes=3):
    """Logits, and an output in which each position keeps some labels and padding keeps none."""
    logits = random_logits(64, 5, classes).float().requires_grad_()
    chance = random_logits(64, 5, classes, seed=1)
    mask = torch.arange(5) < 4 + torch.arange(64).unsqueeze(1) % 2
    allowed = ((chance > 1) | (chance == chance.amax(-1, keepdim=True))) & mask.unsqueeze(-1)
    # Unlike `masked_fill`, a sum passes a NaN on to the model.
    return logits, Factorised(logits + torch.where(allowed, 0.0, fill), mask)


def assert_finite(loss, exploration, group, logits, output):
    term = loss(group, output, exploration.explore(output, torch.Generator().manual_seed(0)))
    (gradient,) = torch.autograd.grad(term.loss, logits)
    assert torch.stack(term).isfinite().all()
    assert gradient.isfinite().all() and gradient.any()


@FILLS
@pytest.mark.parametrize("exploration", [a.Exhaustive(), a.Sampling()], ids=lambda e: e.name)
@pytest.mark.parametrize("semantics", SEMANTICS, ids=label)
def test_every_formula_under_every_logic(semantics, exploration, fill):
    loss = a.Soft(**semantics.model_dump())
    assert_finite(loss, exploration, group_of(*FORMULAS), *forbidding(fill))


@pytest.mark.parametrize("logic", ["godel", "product", "lukasiewicz"])
def test_an_or_of_forbidden_labels_costs_log_zero_and_spares_other_examples(logic):
    logits = torch.tensor([[-torch.inf, -torch.inf, 0, 1], [1, 2, 3, 4]], requires_grad=True)
    group, semantics = group_of(Is(0) | Is(1)), Semantics(logic=logic, penalty="log")
    both, alone = (group.penalties(Factorised(x), semantics) for x in (logits, logits[1:]))
    assert both[0].item() == pytest.approx(1000, abs=1)
    torch.testing.assert_close(*(torch.autograd.grad(p.sum(), logits) for p in (both, alone)))


@pytest.mark.parametrize("logic", ["godel", "product", "lukasiewicz"])
def test_the_log_penalty_has_the_truth_of_the_linear_one(logic):
    output = forbidding(-torch.inf)[1]
    for formula in FORMULAS:
        log, linear = (
            truths(formula, output.logits, Semantics(logic=logic, penalty=penalty), output.mask)
            for penalty in ("log", "linear")
        )
        torch.testing.assert_close(log, linear, atol=1e-3, rtol=0)


@FILLS
@pytest.mark.parametrize("exploration", [a.Top1(), a.Sampling()], ids=lambda e: e.name)
@pytest.mark.parametrize("loss", [a.Binary(), a.Real()], ids=lambda loss: loss.name)
def test_reinforce(loss, exploration, fill):
    assert_finite(loss, exploration, group_of(*FORMULAS), *forbidding(fill))


EXACT = {
    "enumeration": (group_of(Is(0, at=EACH) >> Is(1, at=EACH + 2)), 3),
    "chain": (Group([bio_rule(["O", "B-X", "I-X"])]), 3),
    "forest": (Group([hierarchy_rule([("a", "b"), ("b", "c"), ("a", "e")], "abcde")]), 2),
    "unique": (Group([unique_roles()]), 9),
}


@FILLS
@pytest.mark.parametrize("solver", EXACT)
def test_exact(solver, fill):
    group, classes = EXACT[solver]
    assert_finite(a.Exact(), a.Exhaustive(), group, *forbidding(fill, classes))

"""What each option of a loss or an exploration changes, and that padding changes nothing."""

from math import log

import pytest
import torch

from tune_constraints.algorithms import Binary, Real, Sampling, Soft, Top1
from tune_constraints.constraints import EACH, Draws, Factorised, ForAll, Group, Is, Rule

ONES = torch.tensor([[0.8, 0.4]])  # P(label 1) at two positions.
OUTPUT = Factorised(torch.stack([1 - ONES, ONES], -1).log())
IMPLIES = Group([Rule("implies", Is(1, at=0) >> Is(1, at=1))])


def drawn(*outputs):
    labels = torch.tensor(outputs).unsqueeze(1)
    return Draws(labels, lambda: torch.where(labels == 1, ONES, 1 - ONES).log())


@pytest.mark.parametrize(("implication", "degree"), [("material", 0.8 * 0.6), ("residuum", 0.5)])
def test_the_degree_of_real_follows_its_implication(implication, degree):
    term = Real(logic="product", implication=implication)(IMPLIES, OUTPUT, drawn([1, 0]))
    assert float(term.loss) == pytest.approx(degree * log(0.8 * 0.6))


def test_the_control_variate_needs_only_two_draws():
    term = Binary(control_variate=True)(IMPLIES, OUTPUT, drawn([1, 0], [0, 0]))
    assert float(term.loss) == pytest.approx((log(0.8 * 0.6) - log(0.2 * 0.6)) / 2)


def test_soft_counts_a_draw_once_however_many_rules_it_breaks():
    group = Group([Rule("first", Is(1, at=0), group="g"), Rule("second", Is(1, at=1), group="g")])
    assert float(Soft()(group, OUTPUT, drawn([0, 0], [1, 1])).violation) == 0.5


@pytest.mark.parametrize("loss", [Soft(), Binary(), Real()], ids=lambda loss: loss.name)
def test_padding_breaks_no_rule(loss):
    ones = torch.tensor([[0.8, 0.7, 0.1]])
    output = Factorised(torch.stack([1 - ones, ones], -1).log(), torch.tensor([[1, 1, 0]]).bool())
    group = Group([Rule("all ones", ForAll(Is(1, at=EACH)))])
    term = loss(group, output, Top1().explore(output))
    assert (float(term.loss), float(term.violation)) == (0, 0)


def test_sampling_draws_as_often_as_asked_from_the_model_and_the_generator():
    first, again = (
        Sampling(samples=4000).explore(OUTPUT, torch.Generator().manual_seed(0)).labels
        for _ in range(2)
    )
    assert first.shape == (4000, 1, 2)
    assert torch.equal(first, again)
    torch.testing.assert_close(first.float().mean(0), ONES, atol=0.03, rtol=0)

"""Every integration treats `grad` as `loss.backward()` does."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.training.toy import Toy, soft, train, trainer, weights
from tune_constraints import algorithms as a

pytestmark = pytest.mark.parametrize("kind", [a.Static, a.ProjSup, a.ProjCon, a.ProjBoth])


def backward(integration, values, parameters):
    """A first step has no running means to project on, so its update is g_sup + g_con."""
    term = a.Term(values.square().sum(), torch.zeros(()))
    integration.backward(values.sin().sum(), {"g": term}, parameters)


def by_hand(values):
    (values.sin().sum() + values.square().sum()).backward()


def twins(build):
    torch.manual_seed(0)
    model = build()
    return model, copy.deepcopy(model)


def assert_same_gradients(ours, plain):
    found, expected = ([p.grad for p in model.parameters()] for model in (ours, plain))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_update_is_added_to_an_earlier_gradient(kind, sparse):
    ours, plain = twins(lambda: nn.Embedding(4, 3, sparse=sparse))
    rows = torch.tensor([0, 2])
    for model in ours, plain:
        model(rows + 1).sum().backward()
    backward(kind(), ours(rows), ours.parameters())
    by_hand(plain(rows))
    torch.testing.assert_close(ours.weight.grad.to_dense(), plain.weight.grad.to_dense())


def test_a_parameter_that_is_listed_twice_gets_its_update_once(kind):
    ours, plain = twins(lambda: nn.Linear(3, 2))
    backward(kind(), ours(torch.ones(3)), [*ours.parameters(), ours.weight])
    by_hand(plain(torch.ones(3)))
    assert_same_gradients(ours, plain)


def test_a_fused_optimiser_steps_a_channels_last_convolution_the_right_way(kind):
    ours, plain = twins(lambda: nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last))
    images = torch.randn(2, 3, 5, 5)
    backward(kind(), ours(images), ours.parameters())
    by_hand(plain(images))
    for model in ours, plain:
        torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()
    torch.testing.assert_close(ours.weight, plain.weight)


@pytest.mark.parametrize("start", [0, 1], ids=["first layer", "later layer"])
def test_gradients_reach_inside_a_reentrant_checkpoint(kind, start):
    ours, plain = twins(lambda: nn.Sequential(*(nn.Linear(3, 3) for _ in range(3))))
    x = torch.randn(5, 3, requires_grad=True)
    hidden = checkpoint(ours[start:2], ours[:start](x), use_reentrant=True)
    backward(kind(), ours[2](hidden), ours.parameters())
    by_hand(plain(x))
    assert_same_gradients(ours, plain)


def test_only_the_parameters_that_a_step_uses_get_a_gradient(kind):
    integration = kind()
    first, second, third = parameters = [torch.ones(2, requires_grad=True) for _ in range(3)]
    for supervised, constrained in (first, second), (second, third):
        terms = {"g": a.Term(constrained.sum(), torch.zeros(()))}
        integration.accumulate(supervised.sum(), terms, parameters)
    integration.finish(parameters)
    assert [p.grad.tolist() for p in parameters] == [[1, 1], [2, 2], [1, 1]]
    first.grad = second.grad = third.grad = None
    backward(integration, second, parameters)
    assert [p.grad is None for p in parameters] == [True, False, True]


def test_an_unused_parameter_does_not_decay(kind):
    class WithSpare(Toy):
        def model(self, info):
            model = super().model(info)
            model.spare = nn.Parameter(torch.ones(3))
            return model

    ours = trainer(soft(kind()), WithSpare(), weight_decay=0.5)
    before = weights(ours.model)
    assert not torch.equal(train(ours, 1), before)
    assert ours.model.spare.tolist() == [1, 1, 1]

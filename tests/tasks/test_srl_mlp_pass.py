"""The `mlp` head's own backward pass agrees with autograd on its layers."""

from functools import partial

import pytest
import torch

from tests.internals import Tagger
from tune_constraints.models import WordHead

WORDS, TAGS = 20, 4


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return {
        "features": torch.randn(WORDS, 5, dtype=torch.float64),
        "predicates": torch.randn(3, 5, dtype=torch.float64),
        "owners": torch.arange(WORDS) % 3,
        "distances": torch.arange(WORDS) % 7,
    }


def tagger(dropout=0.2):
    return Tagger(5, TAGS, hidden=6, dropout=dropout).double()


def both_logits(model, batch):
    found = []
    for forward in (model, partial(WordHead.forward, model)):
        torch.manual_seed(1)
        found.append(forward(batch))
    assert "MlpPass" in found[0].grad_fn.name()
    return found


@pytest.mark.parametrize("dropout", [0, 0.2])
@pytest.mark.parametrize("words", [[], [11], [0, 4, 5, 19], list(range(WORDS))])
def test_gradients_whichever_words_have_one(batch, dropout, words):
    model, weights = tagger(dropout), torch.zeros(WORDS, TAGS)
    weights[words, 1], weights[words, 3] = 1, -1  # A row's sum does not show that it counts.
    logits = both_logits(model, batch)
    assert torch.equal(*logits)
    parameters = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad((own * weights).sum(), parameters) for own in logits)
    )


@pytest.mark.parametrize("power", [1, 2])
def test_second_derivatives_also_where_the_first_is_zero(batch, power):
    model, found = tagger(), []
    parameters = list(model.parameters())
    for logits in both_logits(model, batch):
        target = logits.detach() + (torch.arange(WORDS) < 3).unsqueeze(1)
        first = torch.autograd.grad(
            ((logits - target) ** power).sum(), parameters, create_graph=True
        )
        total = sum(part.sum() for part in first)
        found.append(torch.autograd.grad(total, parameters, materialize_grads=True))
    torch.testing.assert_close(*found)


def test_batched_models_get_what_each_gets_alone(batch):
    models = [tagger() for _ in range(3)]
    stacked, _ = torch.func.stack_module_state(models)
    run = partial(torch.func.functional_call, models[0], args=(batch,))
    torch.manual_seed(1)
    together = torch.func.vmap(run, randomness="same")(stacked)
    together[:, :4].square().sum().backward()
    for at, model in enumerate(models):
        _, alone = both_logits(model, batch)
        alone[:4].square().sum().backward()
        torch.testing.assert_close(together[at], alone)
        for name, weight in model.named_parameters():
            torch.testing.assert_close(stacked[name].grad[at], weight.grad)

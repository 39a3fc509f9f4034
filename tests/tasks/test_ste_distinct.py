"""Computing what repeats only once gives what computing every row gives."""

import pytest
import torch

from tests.internals import DistinctTranslations, Translations, encode, generate
from tune_constraints.algorithms import Binary, Real, Sampling, Top1
from tune_constraints.constraints import Group
from tune_constraints.core import LoadContext, TrainOptions
from tune_constraints.tasks._ste import STE
from tune_constraints.training import Trainer

TASK = STE(STE.Options(train_size=1600, eval_size=4))
COUNT = Group(TASK.constraints({}))


def batch_of(strings):
    return {name: torch.tensor(rows) for name, rows in encode(strings, labelled=True).items()}


@pytest.fixture(scope="module")
def model():
    """Half trained, so that some draws coincide and some do not, and some obey and some do not."""
    options = TrainOptions(lr=0.02, clip_norm=1, batch_size=32)
    trainer = Trainer(TASK, TASK.load(LoadContext()), options=options, device="cpu")
    trainer.train_epoch()
    return trainer.model


def gradient(loss, model):
    parts = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("loss", [Binary(), Real(), Real(control_variate=True)])
@pytest.mark.parametrize("exploration", [Top1(), Sampling(samples=1), Sampling(samples=5)])
def test_draws_losses_and_gradients_are_those_of_every_row(model, loss, exploration):
    batch = batch_of(generate("validation", 64, 0))

    def step(kind):
        generator = torch.Generator().manual_seed(0)
        output = kind(model, batch["x"])
        draws = exploration.explore(output, generator)
        term = loss(COUNT, output, draws, batch)
        assert 0 < term.violation < 1
        losses = TASK.loss(output, batch), term.loss, draws.log_probs.mean()
        gradients = [gradient(each, model) for each in losses]
        return draws.labels, generator.get_state(), draws.log_probs, losses, gradients

    torch.testing.assert_close(step(DistinctTranslations), step(Translations), atol=1e-4, rtol=1e-4)


def test_draws_that_weigh_nothing_give_every_parameter_a_gradient_of_zeros(model):
    draws = DistinctTranslations(model, batch_of(["azbzaz", "bzbzaz"])["x"]).sample(3)
    log_probs = draws._weighted_by(torch.zeros(3, 2)).log_probs
    assert log_probs.shape == draws.labels.shape
    assert not gradient(log_probs.sum(), model).any()


def test_only_distinct_pairs_that_weigh_something_reach_the_lstms(model):
    batch = batch_of(["azbzaz", "bzbzbzazbzazbzbz", "bzazazazazazazaz"] * 4)
    rows = []

    def count(layer, inputs):
        rows.append(inputs[0].shape[1])

    with (
        model.encoder.register_forward_pre_hook(count),
        model.decoder.register_forward_pre_hook(count),
    ):
        output = TASK.forward(model, batch)
        TASK.loss(output, batch)
        draws = output.top1()
        violated = COUNT.violated(draws.labels, batch)
        Binary()(COUNT, output, draws, batch)
    assert 0 < violated.sum() < 12
    assert rows == [3, 3, violated.sum() // 4]

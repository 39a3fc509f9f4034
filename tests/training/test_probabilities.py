"""Probabilities in predictions, and metrics that stand in for the performance."""

import math

import pytest
import torch
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from tests.internals import patch_internal
from tests.training.toy import Toy, train, trainer
from tune_constraints.constraints import Factorised
from tune_constraints.core import InputError, LoadContext
from tune_constraints.training import Diverged, Predictions, Split, predict

DATA = Toy().load(LoadContext())
X, Y = (torch.tensor(DATA.splits["validation"].arrays[name]) for name in "xy")


class Measured(Toy):
    metric_scales = {"mcc": (-1, 1), "perplexity": lambda value: 1 / value}

    def extra_metrics(self, predictions):
        predicted, gold = predictions.paired()
        return {
            "auc": roc_auc_score(predictions.gold, predictions.probabilities[..., 1]),
            "mcc": matthews_corrcoef(gold, predicted),
            "perplexity": (-predictions.gold_log_probs.mean()).exp(),
        }


class Trimmed(Toy):
    def forward(self, model, batch):
        width = int(batch["mask"].sum(1).max())
        return Factorised(model(batch["x"])[:, :width], batch["mask"][:, :width])


@pytest.fixture(params=["kept", "too many to keep"])
def kept(request, monkeypatch):
    if request.param != "kept":
        patch_internal(monkeypatch, "MOST_KEPT", 50)
    return request.param == "kept"


def test_probabilities_are_the_softmax_and_zero_on_padding(kept):
    mask = torch.arange(3) < torch.tensor([1] * 14 + [3, 2] * 13)[:, None]
    gold = Y.masked_fill(~mask, -100)
    gold[20, 1] = -1
    model, split = trainer().model, Split({"x": X, "y": gold, "mask": mask})
    found = predict(Trimmed(), model, split, {}, groups=[], batch_size=7)
    expected = model(X).detach().softmax(-1) * mask[..., None]
    torch.testing.assert_close(found.probabilities, expected)
    of_gold = expected.gather(-1, Y[..., None])[..., 0][gold >= 0]
    torch.testing.assert_close(found.gold_log_probs, of_gold.log())


def test_probabilities_are_never_those_of_later_weights(kept):
    run = trainer()
    expected = run.model(X).detach().softmax(-1)
    found = predict(run.task, run.model, DATA.splits["validation"], {}, batch_size=7)
    train(run, 1)
    if kept:
        torch.testing.assert_close(found.probabilities, expected)
    else:
        with pytest.raises(InputError, match="weights have changed"):
            _ = found.probabilities


def test_the_model_runs_again_only_for_probabilities_that_were_not_kept(kept):
    model, calls = trainer().model, []
    model.register_forward_hook(lambda *_: calls.append(1))
    found = predict(Toy(), model, DATA.splits["validation"], {}, batch_size=20)
    assert len(calls) == 2
    assert found.probabilities is found.probabilities
    assert len(calls) == (2 if kept else 4)


def test_an_output_that_is_not_factorised_has_no_probabilities():
    with pytest.raises(InputError, match="Factorised"):
        _ = Predictions(Y, Y, torch.zeros(40), {}, {}).probabilities


@pytest.mark.parametrize(
    ("metric", "mapped"),
    [("auc", lambda v: v), ("mcc", lambda v: (v + 1) / 2), ("perplexity", lambda v: 1 / v)],
)
def test_a_chosen_metric_is_the_performance_and_is_also_kept_as_itself(metric, mapped):
    task = Measured()
    task.objective_metric = metric
    run = trainer(task=task)
    train(run, 2)
    found, logits = run.evaluate(), run.model(X).detach()
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), Y.flatten())
    assert found["perplexity"] == pytest.approx(math.exp(loss))
    assert found["auc"] == pytest.approx(roc_auc_score(Y, logits[..., 1] - logits[..., 0]))
    assert found["performance"] == pytest.approx(mapped(found[metric]))
    assert found["task_performance"] == int((logits.argmax(-1) == Y).sum()) / Y.numel()


def performance(value, scales, metric="rmse"):
    class Fixed(Toy):
        metric_scales, objective_metric = scales, metric

        def extra_metrics(self, predictions):
            return {"rmse": value}

    return trainer(task=Fixed()).evaluate()["performance"]


@pytest.mark.parametrize(("value", "expected"), [(0, 1), (2.5, 0.75), (10, 0), (12, 0), (-1e-9, 1)])
def test_lower_may_be_better_and_beyond_the_worst_is_zero(value, expected):
    assert performance(value, {"rmse": (10, 0)}) == expected


@pytest.mark.parametrize(
    ("value", "scales", "message"),
    [
        (3.0, {}, "rmse is 3.0.*Declare its scale"),
        (-0.2, {}, "rmse is -0.2.*Declare its scale"),
        (-1, {"rmse": (10, 0)}, "maps to 1.1"),
        (0.5, {"rmse": lambda value: 1 / value}, "maps to 2.0"),
        (0.5, {"rmse": (1, 1)}, "two different finite numbers"),
        (0.5, {"rmse": (math.inf, 1)}, "two different finite numbers"),
        (0.5, {"rmse": "lower"}, "two different finite numbers"),
    ],
)
def test_a_metric_outside_its_scale_is_refused(value, scales, message):
    with pytest.raises(InputError, match=message):
        performance(value, scales)


def test_an_unknown_metric_is_refused_and_an_undefined_one_diverges():
    with pytest.raises(InputError, match=r"objective\.metric.*'rmes'.*rmse"):
        performance(0.5, {}, "rmes")
    with pytest.raises(Diverged, match="rmse is not a finite"):
        performance(math.nan, {})

"""Metrics worked by hand, on a model that predicts the labels it is given."""

import numpy as np
import pytest
import torch

from tests.training.toy import Toy, trainer
from tune_constraints.constraints import Factorised
from tune_constraints.core import InputError
from tune_constraints.training import Data, Diverged, Split


class Echo(Toy):
    def collate(self, rows, shared):
        return {"x": rows["x"][:, : max(3, int((rows["x"] >= 0).sum(1).max()))]}

    def forward(self, model, batch):
        sureness = torch.arange(1.0, batch["x"].shape[1] + 1)[:, None] ** 2
        logits = torch.nn.functional.one_hot(batch["x"].clamp_min(0), 2) * sureness
        return Factorised(logits, batch["x"] >= 0)


def evaluate(predicted, gold, task=None, enforce=False, **splits):
    split = {"x": predicted, "y": gold}
    data = Data(split, split, **splits)
    return trainer(task=task or Echo(), data=data, eval_batch_size=2).evaluate(enforce=enforce)


# The rules are 0 -> 1 ("first") and 1 -> 2 ("second"), by position.
PREDICTED = [[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 0, 0], [1, 0, 1]]
GOLD = [[0, 0, 0], [1, 1, 1], [1, 1, 1], [0, 0, 0], [0, 0, 1]]


def test_rho_and_tau():
    assert evaluate(PREDICTED, GOLD) == {
        "performance": 12 / 15,
        "violation": 3 / 5,
        "collapsed": False,
        "items": 5,
        "rho_first": 2 / 5,
        "tau_first": 2 / 4,
        "rho_second": 1 / 5,
        "tau_second": 1 / 2,
    }


def test_unlabelled_items_count_toward_their_own_groups_only():
    extra = Split({"x": [[0, 1, 0], [1, 0, 0], [0, 1, 0]]}, groups=["second"])
    found = evaluate(PREDICTED, GOLD, unlabelled_validation=extra)
    assert (found["performance"], found["violation"], found["items"]) == (12 / 15, 5 / 8, 8)
    assert (found["rho_first"], found["rho_second"], found["tau_second"]) == (2 / 5, 3 / 8, 3 / 4)


def test_tau_is_missing_when_no_premise_holds():
    found = evaluate([[0, 0, 1]], [[0, 0, 1]])
    assert found["tau_first"] is None and found["rho_first"] == 0


def test_padding_counts_in_no_metric_whatever_the_batchs_width():
    predicted = [[1, 1, -1, -1], [1, -1, -1, -1], [0, 0, 0, 1]]
    found = evaluate(predicted, [[1, 0, -1, -1], [1, -1, -1, -1], [0, 0, 0, 0]])
    assert (found["performance"], found["violation"], found["tau_second"]) == (5 / 7, 0, None)


def test_enforcing_changes_the_least_sure_labels():
    found = evaluate(PREDICTED, GOLD, enforce=True)  # Only [1, 1, 0] -> [0, 0, 0] is then wrong.
    assert (found["performance"], found["violation"]) == (12 / 15, 0)


@pytest.mark.parametrize(
    ("in_gold", "in_predictions", "collapsed"), [(30, 2, True), (30, 3, False), (29, 0, False)]
)
def test_collapse_is_under_1_percent_of_a_label_with_10_percent(in_gold, in_predictions, collapsed):
    predicted, gold = ((np.arange(300) < n).reshape(100, 3) * 1 for n in (in_predictions, in_gold))
    assert evaluate(predicted, gold)["collapsed"] is collapsed


@pytest.mark.parametrize(
    ("method", "value", "error", "message"),
    [
        ("performance", 87.0, InputError, r"in \[0, 1\], found 87"),
        ("performance", torch.ones(3), InputError, "must be one number"),
        ("performance", float("nan"), Diverged, "not a finite number"),
        ("extra_metrics", {"violation": 0}, InputError, "name of a standard one"),
    ],
)
def test_bad_metrics_are_named(method, value, error, message):
    task = type("Changed", (Echo,), {method: lambda self, predictions: value})()
    with pytest.raises(error, match=message):
        evaluate(PREDICTED, GOLD, task)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"x": [[1], [2]], "y": [0]}, "one row per example, found rows {'x': 2, 'y': 1}"),
        ({"x": [1]}, "needs its gold labels under 'y'"),
        (([1], [0]), "must be a dict of arrays.*found tuple"),
    ],
)
def test_bad_data_is_named(train, message):
    with pytest.raises(InputError, match=message):
        Data(train, {"x": [1], "y": [0]})


def test_fingerprints_cover_what_they_should():
    def fingerprints(train_x=1, validation_y=0, shared=0):
        splits = {"x": [train_x], "y": [0]}, {"x": [1], "y": [validation_y]}
        data = Data(*splits, shared={"table": [shared]})
        return np.array([data.fingerprint(), data.evaluation_fingerprint()])

    assert (fingerprints() != fingerprints(train_x=2)).tolist() == [True, False]
    assert (fingerprints() != fingerprints(shared=2)).tolist() == [True, False]
    assert (fingerprints() != fingerprints(validation_y=1)).tolist() == [True, True]


@pytest.mark.parametrize("copies", [1, 4])
def test_rows_under_no_rule_count_toward_performance_alone(copies):
    labelled = Split({"x": PREDICTED * copies, "y": GOLD * copies}, groups=[])
    extra = {"x": [[0, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 1]]}
    data = Data(labelled, labelled, unlabelled_validation=extra)
    found = trainer(task=Echo(), data=data).evaluate()
    assert (found["performance"], found["violation"], found["items"]) == (12 / 15, 1 / 4, 4)


def test_unlabelled_rows_under_no_rule_count_for_nothing():
    extra = Split({"x": [[0, 1, 0]] * 5}, groups=[])
    assert evaluate(PREDICTED, GOLD, unlabelled_validation=extra) == evaluate(PREDICTED, GOLD)


def test_violation_is_missing_where_no_rule_applies():
    split = {"x": PREDICTED, "y": GOLD}
    found = trainer(task=Echo(), data=Data(split, split, Split(split, []))).evaluate("test")
    assert (found["performance"], found["violation"], found["items"]) == (12 / 15, None, 0)

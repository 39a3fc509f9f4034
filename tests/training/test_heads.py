"""A task with heads and given positions, from its checks to `errors`; and one with no labels."""

import pytest
import torch
from torch import nn

from tests.internals import Compared
from tune_constraints.algorithms import Algorithm, Exhaustive, ProjBoth, Soft, Static
from tune_constraints.constraints import Fact, Factorised, Heads, Is, Rule, parse_rule
from tune_constraints.core import InputError, TrainOptions
from tune_constraints.training import (
    Data,
    HeadNames,
    OutputNames,
    Task,
    Trainer,
    check_task,
    predict,
    summarise_data,
)

HEADS = Heads({"entity": ["person", "org", "place"], "relation": ["none", "works_for"]})
# Each example's entities, relations and their subjects. The model copies its input.
GOLD = [([0, 1], [1, 0], [0, 1]), ([2, 1, 0], [1], [2]), ([1], [0, 0, 0], [0, 0, 0])]
SEEN = [([0, 1], [1, 0], [0, 1]), ([0, 1, 2], [1], [2]), ([1], [0, 0, 0], [0, 0, 0])]


def examples(inputs):
    return [
        {"e": e, "r": r, "subject": subject, "y": HEADS.join(entity=[ge], relation=[gr])[0]}
        for (e, r, subject), (ge, gr, _) in zip(inputs, GOLD, strict=True)
    ]


class Relations(Task):
    rule = "works_for -> at(subject[each], person)"

    def load(self, context):
        return Data(examples(GOLD), examples(SEEN))

    def model(self, info):
        tables = {"e": 2 * torch.eye(3), "r": 5 * torch.eye(2)}
        return nn.ModuleDict(
            {k: nn.Embedding.from_pretrained(v, freeze=False) for k, v in tables.items()}
        )

    def forward(self, model, batch):
        entity, relation = (Factorised(model[k](batch[k]), batch[f"{k}_mask"]) for k in "er")
        return HEADS.output(entity=entity, relation=relation)

    def constraints(self, info):
        return [parse_rule(self.rule, HEADS, name="subject")]

    def name_outputs(self, info):
        return HeadNames(HEADS)


@pytest.mark.parametrize("size", [1, 3])
def test_rates_errors_and_enforcing_do_not_depend_on_the_widths_of_a_batch(size):
    task = Relations()
    data = task.load(None)
    check_task(task, data)
    assert summarise_data(task, data).rules[0]["checked"] == {"train": 3, "validation": 3}
    trainer = Trainer(task, data, options=TrainOptions(eval_batch_size=size))
    metrics = trainer.evaluate()
    assert (metrics["rho_subject"], metrics["tau_subject"]) == (1 / 3, 1 / 2)
    assert metrics["performance"] == 10 / 12
    found = trainer.item_outputs().splits["validation"]
    assert found.predicted[1] == {"entity": ["person", "org", "place"], "relation": ["works_for"]}
    assert {row: own[0].read for row, own in found.failures.items()} == {
        1: {"relation[0]": "works_for", "entity[2]": "place"}
    }
    split = data.splits["validation"]
    best = predict(task, trainer.model, split, data.info, batch_size=size, enforce=True)
    shown = task.describe(best.labels, best.arrays, data.info)
    assert shown[1]["labels"] == {"entity": ["person", "org", "person"], "relation": ["works_for"]}
    probabilities = HeadNames(HEADS).show_probabilities(best.probabilities, best.labels)[1]
    works_for = float(torch.tensor(5.0).sigmoid())
    assert probabilities["relation"] == [
        pytest.approx({"none": 1 - works_for, "works_for": works_for}, abs=1e-6)
    ]


def test_the_zeros_that_pad_a_ragged_column_are_no_positions():
    task = Relations()
    task.rule = "not at(subject[each], person)"  # The second example has one only at position 0.
    data = task.load(None)
    found = predict(task, task.model({}), data.splits["validation"], data.info)
    assert found.violated.tolist() == [True, False, False]


def test_heads_must_be_named():
    task = Relations()
    task.name_outputs = lambda info: OutputNames()
    with pytest.raises(InputError, match=r"must return HeadNames\(heads\)"):
        check_task(task, task.load(None))


class Parity(Task):
    def load(self, context):
        inputs = {"x": torch.eye(4), "odd": torch.arange(4) % 2}
        return Data(None, {**inputs, "y": inputs["odd"]}, unlabelled=inputs)

    def model(self, info):
        return nn.Linear(4, 2)

    def constraints(self, info):
        return [Rule("parity", Fact("odd", [0, 1]) >> Is([0, 1]))]


@pytest.mark.parametrize(
    ("integration", "weights", "learns"),
    [
        (Static, {"parity.labelled": 0}, True),
        (ProjBoth, {}, True),
        (Static, {"parity.unlabelled": 0}, False),
        (None, {}, False),
    ],
)
def test_a_rule_alone_trains_a_task_with_no_labelled_data(integration, weights, learns):
    task = Parity()
    data = task.load(None)
    check_task(task, data)
    assert summarise_data(task, data).example["gold"] is None
    algorithm = integration and Algorithm(Soft(), Exhaustive(), integration(), weights)
    trainer = Trainer(task, data, algorithm, TrainOptions(lr=0.3, accumulate=2))
    before = trainer.evaluate()["performance"]
    assert before < 1 and [trainer.train_epoch()["train_loss"] for _ in range(5)] == [0] * 5
    assert trainer.evaluate()["performance"] == (1 if learns else before)


def test_without_training_data_there_must_be_unlabelled_examples():
    with pytest.raises(InputError, match="needs `unlabelled`"):
        Data(None, {"x": torch.eye(2), "y": torch.arange(2)})


def test_an_item_with_no_gold_is_neither_right_nor_wrong():
    task, rows = Relations(), examples(SEEN)
    rows[2]["y"] = torch.full_like(rows[2]["y"], -1)
    trainer = Trainer(task, Data(examples(GOLD), rows), device="cpu")
    outputs = trainer.item_outputs().splits["validation"]
    assert outputs.right == [True, False, None]
    before = outputs.model_copy(update={"right": [False, False, True]})  # As it was once stored.
    items = Compared("ours", "theirs", outputs, before, [None] * 3).table()
    assert list(items["correct"].isna()) == [False, False, True]
    assert list(items["change"]) == ["fixed", "same", "same"]

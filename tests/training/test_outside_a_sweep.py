"""Checking a task, predicting with it and reading its inputs, without a sweep."""

import pytest
import torch

from tests.training.toy import Toy, trainer
from tune_constraints.constraints import Is, Rule
from tune_constraints.core import InputError, LoadContext
from tune_constraints.training import Split, check_task, predict


def test_predictions_give_the_trainers_metrics_with_or_without_gold_labels():
    run = trainer()
    split, metrics = run.data.splits["validation"], run.evaluate()
    found = predict(run.task, run.model, split, {}, batch_size=7)
    assert run.task.performance(found) == metrics["performance"]
    assert found.violated.float().mean() == pytest.approx(metrics["violation"])
    for name in ("first", "second"):
        assert found.violated_groups[name].float().mean() == pytest.approx(metrics[f"rho_{name}"])
    inputs = Split({"x": split.arrays["x"]})
    assert torch.equal(predict(run.task, run.model, inputs, {}).labels, found.labels)
    assert found.violated.any()
    assert not predict(run.task, run.model, inputs, {}, enforce=True).violated.any()


def test_a_task_is_checked_on_a_new_model():
    class Impossible(Toy):
        def constraints(self, info):
            return [Rule("on", Is(1, at=0)), Rule("off", Is(0, at=0))]

    data = Toy().load(LoadContext())
    assert check_task(Toy(), data).logits.shape[1:] == (3, 2)
    with pytest.raises(InputError, match="off"):
        check_task(Impossible(), data)


def test_an_input_that_lacks_an_array_is_refused_by_its_line(tmp_path):
    path = tmp_path / "inputs.jsonl"
    path.write_text('{"x": [1], "mask": [true]}\n\n{"x": [2]}\n')
    with pytest.raises(InputError, match=r"line 3: expected an object with the keys \['x', 'mask"):
        Toy().read_inputs(path, {}, LoadContext(), tmp_path)

"""The example that learns from sums, and the task with heads in docs/extending.md."""

import re
import runpy

import pytest

from tests.examples.outside import ROOT
from tune_constraints.algorithms import Algorithm, Exact, Exhaustive, Static
from tune_constraints.core import TrainOptions
from tune_constraints.training import Trainer, check_task

EXACT = Algorithm(Exact(), Exhaustive(), Static())


def test_digits_are_learnt_with_none_in_training_or_validation():
    task = runpy.run_path(str(ROOT / "examples/digit_sums/task.py"))["DigitSums"]()
    data = task.load(None)
    check_task(task, data)
    assert data.splits["train"].columns == ["x", "sum"]
    assert (data.splits["validation"].arrays["y"] == -1).all()
    trainer = Trainer(task, data, EXACT, TrainOptions(lr=0.01, batch_size=32))
    assert trainer.evaluate("test")["digit_accuracy"] < 0.2
    assert trainer.evaluate(enforce=True)["performance"] < 0.2
    for _ in range(8):
        trainer.train_epoch()
    validation = trainer.evaluate()
    assert validation["digit_accuracy"] is None
    assert validation["performance"] == pytest.approx(1 - validation["violation"])
    assert trainer.evaluate("test")["digit_accuracy"] >= 0.9


def test_the_task_on_the_page_about_heads_trains():
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n([^`]*class Relations[^`]*)```", page)[1], names)
    task = names["Relations"]()
    data = task.load(None)
    check_task(task, data)
    trainer = Trainer(task, data, EXACT, TrainOptions(lr=0.1))
    for _ in range(30):
        trainer.train_epoch()
    metrics = trainer.evaluate()
    assert (metrics["performance"], metrics["tau_subject"]) == (1, 0)

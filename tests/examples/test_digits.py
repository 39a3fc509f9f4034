import runpy

import pytest
import torch

from tests.examples.outside import ROOT, copy_example, sweep
from tune_constraints.core import LoadContext
from tune_constraints.training import iterate_batches


def test_only_training_sees_augmented_images():
    task = runpy.run_path(str(ROOT / "examples/digits/task.py"))["Digits"]()
    split = task.load(LoadContext()).splits["train"]

    def repeats(training):
        readings = (next(iterate_batches(task, split, 4, training=training)) for _ in range(2))
        return torch.equal(*(batch["x"] for batch in readings))

    assert repeats(training=False) and not repeats(training=True)


@pytest.mark.slow
def test_the_sweep_runs_from_outside_the_checkout(tmp_path):
    """Its Dataset's class is in the task's file, which no worker has imported."""
    copy_example("digits", tmp_path)
    settings = "search.trials=2", "search.concurrency=1", "train.epochs=12", "scheduler.name=none"
    results = sweep(tmp_path, *settings)
    assert list(results["status"]) == ["completed"] * 2
    assert list(results["performance"]) == pytest.approx(list((results["mcc"] + 1) / 2))
    assert results["test_mcc"].min() > 0.5

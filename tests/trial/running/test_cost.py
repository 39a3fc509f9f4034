"""The estimate of a dry run, on a clock that only the model's passes advance."""

import pytest
from typer.testing import CliRunner

from tests.internals import CheckpointStore, StepTimer, TrialRun, app, trial_cost
from tests.sweeps import plan_and_load, toy_spec, write_spec
from tune_constraints.training import Task

PARAMS = {"loss": "soft", "exploration": "top1", "integration": "proj_both"}
SPEC = toy_spec({"size": 200}, train={"epochs": 3, "batch_size": 2, "eval_batch_size": 50})


@pytest.fixture
def passes(monkeypatch):
    made, forward = [], Task.forward
    monkeypatch.setattr(Task, "forward", lambda *given: made.append(1) or forward(*given))
    monkeypatch.setattr(StepTimer, "_now", lambda *given, **named: len(made))
    return made


def test_a_few_steps_foretell_an_epoch_and_its_files(passes, tmp_path):
    plan, loaded = plan_and_load(SPEC)
    passes.clear()
    cost = trial_cost(plan.recipe, loaded.data, PARAMS, "cpu")
    assert len(passes) < 10
    passes.clear()
    run = TrialRun(plan.recipe, loaded.data, PARAMS, 0, store=CheckpointStore(str(tmp_path)))
    heard = []
    run.step(lambda *step: heard.append(step))
    assert heard == [(1, step, 100) for step in range(1, 101)]
    assert cost.epoch_seconds == len(passes) == 104
    (state,) = tmp_path.iterdir()
    assert cost.state_bytes == pytest.approx(state.stat().st_size, rel=0.25)  # It has metrics too.
    run.advance()
    run.advance()
    assert cost.model_bytes == next(tmp_path.glob("*.model.*")).stat().st_size


def test_the_flag_prints_the_whole_sweeps_time_and_writes_nothing(passes, tmp_path):
    path = write_spec(tmp_path, SPEC | {"ablate": {"train.epochs": [1, 2]}})
    words = ["run", str(path), "--out", str(tmp_path / "out"), "--dry-run", "--estimate"]
    printed = CliRunner().invoke(app, words, catch_exceptions=False).stdout
    assert "An epoch with train.epochs=2: 2 min to 2 min" in printed
    assert "if no trial is pruned: 42 min," in printed  # 8 trials of 1 and of 2 epochs of 104 s.
    assert not (tmp_path / "out").exists()

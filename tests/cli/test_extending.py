"""`run` on a folder that already has results, with real workers."""

import re

import pytest

from tests.sweeps import TOY, command, sweep_in_process, trials, write_spec
from tests.trial.changes.own_task import small_spec

pytestmark = pytest.mark.slow


def test_a_setup_that_accepted_changes_begin_counts_its_trials_and_is_on_record(tmp_path):
    train = {"epochs": 2, "warmup_epochs": 1, "warmup_lr": 0.1}
    spec = small_spec(TOY, 2, train=train, confirm={"seeds": 1, "baseline_trials": 1})
    out = tmp_path / "out"
    before = sweep_in_process(out, spec)
    settings = ["task.size=32", "search.trials=4", "search.concurrency=1", "objective.beta=3"]
    options = [f"--set={setting}" for setting in settings]
    _, err = command("run", write_spec(tmp_path, spec), "--out", out, *options, "--accept-changes")
    records = trials(out)
    counts = [tuple(map(int, pair)) for pair in re.findall(r"\[(\d+)/(\d+)\]", err)]
    assert [done for done, _ in counts] == list(range(1, len(records) + 1))
    assert trials(f"{out}@1") == before
    assert all(done <= total for done, total in counts)
    assert counts[-1] == (len(records), len(records))
    for said in (err, command("status", out)[0]):
        assert "task.size was 64 and is now 32" in said
        assert "to H-beta at beta = 3" in said
    # The first new trial trains the shared stage again, and the second takes it over.
    first, second = (record.history[0] for record in records[:2])
    assert first["items"] == second["items"] == 32
    assert first["seconds"] > second["seconds"] == 0

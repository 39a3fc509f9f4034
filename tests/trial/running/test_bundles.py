"""A cohort's files lie in bundles, from which each trial resumes, exports and is lengthened."""

import pytest
from safetensors.numpy import load_file

from tests.internals import Epochs, ItemFiles, TrialRun
from tests.sweep.search.test_cohorts import grid, next_cohort, opened
from tests.sweeps import results_of, sweep_in_process, trials
from tune_constraints import InputError, export_model, load_model

SPEC = grid(1, train={"epochs": 3, "batch_size": 32, "select": "best"})


def run_as_one_cohort(folder, epochs, recorded=None):
    """Only the first `recorded` trials' reports on the last epoch reach the ledger."""
    with opened(folder, SPEC) as (sweep_group, sweep, data):
        cohort, runner = next_cohort(sweep_group), Epochs()
        runs = [
            TrialRun(sweep.plan.recipe, data, r.params, 0, store=sweep.store, device="cpu")
            for r in cohort
        ]
        for left in reversed(range(epochs)):
            reports = list(zip((r.trial for r in cohort), runner.run(runs), strict=True))
            sweep_group.report_all("", dict(reports if left else reports[:recorded]), lambda: None)
        sweep_group.close_finished()


def assert_as_alone(records, folder, spec=SPEC):
    alone = {record.config: record for record in sweep_in_process(folder, spec)}
    assert len(records) == len(alone) == 6
    for record in records:
        for ours, theirs in zip(results_of(record), results_of(alone[record.config]), strict=True):
            assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_kill_within_the_ledgers_write_costs_no_recorded_epoch(tmp_path):
    run_as_one_cohort(tmp_path / "out", 2, recorded=4)
    before = trials(tmp_path / "out")
    assert [record.epochs for record in before] == [2, 2, 2, 2, 1, 1]
    after = sweep_in_process(tmp_path / "out", SPEC)
    assert all(
        new.history[: old.epochs] == old.history for old, new in zip(before, after, strict=True)
    )
    assert_as_alone(after, tmp_path / "alone")
    assert not list(tmp_path.glob("out/checkpoints/*.and-*"))


def test_trials_export_from_their_bundle_and_go_on_for_more_epochs(tmp_path):
    run_as_one_cohort(out := tmp_path / "out", 3)
    before = trials(out)
    (models,) = out.glob("checkpoints/*.model.*")
    assert len(load_file(models)) == 6
    for record in before[::5]:
        model = load_model(export_model(out, tmp_path / record.trial, trial=record.trial))
        assert model.test == record.test
        assert ItemFiles(out).outputs(record).splits["test"].adds_up_to(record.test)
    longer = SPEC | {"train": SPEC["train"] | {"epochs": 4}}
    after = sweep_in_process(out, longer)
    seconds = [
        [[epoch["seconds"] for epoch in r.history[:3]] for r in own] for own in (before, after)
    ]
    assert seconds[0] == seconds[1]  # None was trained again.
    assert_as_alone(after, tmp_path / "alone", longer)


@pytest.mark.parametrize("keep", [4, 200, -1])
def test_a_bundle_that_was_cut_short_is_noticed(tmp_path, keep):
    run_as_one_cohort(out := tmp_path / "out", 3)
    (models,) = out.glob("checkpoints/*.model.*")
    models.write_bytes(models.read_bytes()[:keep])
    with pytest.raises(InputError, match="weights of trial t0005 are damaged"):
        export_model(out, tmp_path / "model", trial="t0005")

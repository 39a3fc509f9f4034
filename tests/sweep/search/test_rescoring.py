"""`run --rescore`, against a sweep that had the mended metric from the start."""

import pytest
from typer.testing import CliRunner

from tests.internals import SweepFolder, app
from tests.sweeps import results_of, sweep_in_process, trials, write_spec
from tests.trial.changes.own_task import as_first_release, small_spec, write_task
from tune_constraints import InputError, export_model, load_model, load_results
from tune_constraints.analysis import errors, write_report

FLAWED = """
    def performance(self, predictions):
        return 0.9 + super().performance(predictions) / 10

    def extra_metrics(self, predictions):
        return {"misnamed": 1.0}"""
MENDED = """
    def extra_metrics(self, predictions):
        return {"first": (predictions.labels[:, 0] == predictions.gold[:, 0]).float().mean()}"""


def spec(folder, body, count=2, train=None, **blocks):
    train = {"epochs": 2, "batch_size": 16, **(train or {})}
    return small_spec(write_task(folder, body), count, "monotone", train, **blocks)


def final(records):
    """The figures and logs of each trial's last epoch, and its test figures."""
    return [results_of(record)[-2:] for record in records]


@pytest.mark.parametrize("metric", [None, "first"])
def test_the_figures_become_those_of_a_fresh_run(tmp_path, metric):
    out = tmp_path / "out"
    before = sweep_in_process(out, spec(tmp_path, FLAWED))
    mended = spec(tmp_path, MENDED, objective={"metric": metric})
    with pytest.raises(InputError, match="If only a metric has changed, add --rescore"):
        sweep_in_process(out, mended)
    after = sweep_in_process(out, mended, rescore=True)
    assert final(after) == final(sweep_in_process(tmp_path / "fresh", mended)) != final(before)
    assert [r.validation["seconds"] for r in after] == [r.validation["seconds"] for r in before]
    assert load_results(out, tmp_path / "fresh")["setup"].nunique() == 1
    both = [errors(folder, trial=0, against=1) for folder in (out, tmp_path / "fresh")]
    assert both[0].equals(both[1])
    exported = export_model(out, tmp_path / "model", trial=0)
    assert load_model(exported).test == after[0].test
    assert "misnamed" not in (exported / "export.json").read_text()
    manifest = SweepFolder(out).manifest()
    assert "measured again" in manifest.notes()[0]
    ledger = (out / "ledger.jsonl").read_bytes()
    for again in (True, False):
        sweep_in_process(out, mended, rescore=again)
    assert (out / "ledger.jsonl").read_bytes() == ledger
    assert SweepFolder(out).manifest() == manifest


def test_the_selected_epoch_is_the_one_that_is_measured(tmp_path):
    def noisy(body):
        own = spec(tmp_path, body, 1, {"epochs": 8, "batch_size": 8, "select": "best"})
        return own | {"space": own["space"] | {"lr": 0.7, "integration": "static"}}

    (before,) = sweep_in_process(tmp_path / "out", noisy(FLAWED))
    (after,) = sweep_in_process(tmp_path / "out", noisy(MENDED), rescore=True)
    assert after.selected_epoch == before.selected_epoch < 8
    expected = 10 * (before.validation["performance"] - 0.9)
    assert after.validation["performance"] == pytest.approx(expected)
    assert after.history[-1] == before.history[-1]


def test_no_old_figure_decides_a_later_trial(tmp_path):
    """The flawed scores are all higher, so ASHA would stop any trial compared with them."""
    out = tmp_path / "out"
    asha = {"scheduler": {"name": "asha", "grace_epochs": 1, "protect_axes": False}}
    before = sweep_in_process(out, spec(tmp_path, FLAWED, 5, **asha))
    assert {record.status for record in before} == {"completed", "pruned"}
    assert not sweep_in_process(out, spec(tmp_path, FLAWED, 6, **asha), epochs=1)[5].test
    mended = spec(tmp_path, MENDED, 7, objective={"metric": "first"}, **asha)
    after = sweep_in_process(out, mended, rescore=True)
    new = [record for record in after if not record.rescored]
    assert new[0].status == "completed"
    assert all("first" in epoch for record in new for epoch in record.history)
    results = load_results(out)
    assert results.loc[results["status"] == "completed", "first"].notna().all()
    assert "measured again" in write_report(out, output=tmp_path / "report.html").read_text()


def test_an_unfinished_trial_and_one_with_more_epochs_start_again(tmp_path):
    out = tmp_path / "out"
    sweep_in_process(out, spec(tmp_path, FLAWED), epochs=3)
    sweep_in_process(out, spec(tmp_path, MENDED), rescore=True)
    longer = spec(tmp_path, MENDED, train={"epochs": 3})
    ours, fresh = (sweep_in_process(folder, longer) for folder in (out, tmp_path / "fresh"))
    assert list(map(results_of, ours)) == list(map(results_of, fresh))


@pytest.mark.parametrize(
    ("body", "train", "message"),
    [
        (MENDED, {"clip_norm": 1}, "train.clip_norm was None"),
        (MENDED, {"epochs": 3}, "train.epochs was 2"),
        (
            "    def loss(self, output, batch):\n        return 2 * super().loss(output, batch)",
            {},
            "the first steps of training give other weights",
        ),
        (
            "    def constraints(self, info):\n        return [Rule('order', Is(1, at=0))]",
            {},
            "the constraints are different",
        ),
    ],
    ids=["setting", "epochs", "loss", "rules"],
)
def test_a_change_to_training_is_still_refused(tmp_path, body, train, message):
    before = sweep_in_process(tmp_path / "out", spec(tmp_path, FLAWED, 1))
    with pytest.raises(InputError, match=message):
        sweep_in_process(tmp_path / "out", spec(tmp_path, body, 1, train), rescore=True)
    assert trials(tmp_path / "out") == before


def test_lost_weights_or_a_wrong_folder_change_nothing(tmp_path):
    out = tmp_path / "out"
    before = sweep_in_process(out, spec(tmp_path, FLAWED))
    manifest = SweepFolder(out).manifest()
    next(out.glob(f"checkpoints/{before[1].config}*.model.*")).unlink()
    with pytest.raises(InputError, match="cannot read the weights of trial t0001"):
        sweep_in_process(out, spec(tmp_path, MENDED), rescore=True)
    assert (trials(out), SweepFolder(out).manifest()) == (before, manifest)
    with pytest.raises(InputError, match="no sweep to rescore"):
        sweep_in_process(tmp_path / "typo", spec(tmp_path, MENDED), rescore=True)


def test_the_command_rescores_a_sweep_of_the_first_release(tmp_path):
    out = tmp_path / "out"
    sweep_in_process(out, spec(tmp_path, FLAWED))
    as_first_release(out)
    file = write_spec(tmp_path, spec(tmp_path, MENDED))
    result = CliRunner().invoke(app, ["run", str(file), "--out", str(out), "--rescore"])
    assert result.exit_code == 0, result.output
    assert all("first" in record.test for record in trials(out))

"""`train.select: best` and `train.patience`, against runs that simply stop at that epoch."""

import pytest
import torch

from tests.internals import (
    SweepFolder,
    TrialRecord,
    forecasts,
    is_complete,
    read_spec_or_folder,
    score_of,
    selected_epoch,
)
from tests.sweeps import TOY, results_of, sweep_in_process
from tests.trial.changes.own_task import as_first_release, small_spec
from tune_constraints import InputError, export_model, load_model, load_results
from tune_constraints.analysis import verdict
from tune_constraints.core import Objective, TrainOptions

FIGURES = [
    f"{split}{decoding}{figure}"
    for split in ("", "test_")
    for decoding in ("", "enforced_")
    for figure in ("performance", "violation")
]


def noisy(objective=None, **train):
    """A baseline and a constrained trial whose learning rate is too high to settle."""
    spec = small_spec(TOY, train={"epochs": 8, "batch_size": 8, "select": "best", **train})
    space = spec["space"] | {"loss": ["none", "binary"], "lr": 0.7}
    return spec | {"space": space, "search": {"algorithm": "grid"}, "objective": objective or {}}


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best")
    records = sweep_in_process(folder, noisy())
    assert [record.cell.is_baseline for record in records] == [True, False]
    assert all(1 < record.selected_epoch < 8 for record in records)
    return folder, records


def curve(*figures):
    return [
        {"performance": performance, "violation": violation, "collapsed": False, "items": 100}
        for performance, violation in figures
    ]


@pytest.mark.parametrize("index", [0, 1])
def test_a_trial_is_the_one_that_stopped_at_its_best_epoch(best, tmp_path, index):
    folder, records = best
    record = records[index]
    scores = [score_of(metrics, Objective()) for metrics in record.history]
    assert record.selected_epoch == scores.index(max(scores)) + 1
    sweep_in_process(tmp_path / "short", noisy(select="last", epochs=record.selected_epoch))
    row, short = (load_results(path).iloc[index] for path in (folder, tmp_path / "short"))
    assert row[FIGURES].tolist() == short[FIGURES].tolist()
    assert (row["epochs"], row["selected_epoch"]) == (8, short["epochs"])
    ours = load_model(export_model(folder, tmp_path / "ours", trial=index))
    theirs = load_model(export_model(tmp_path / "short", tmp_path / "theirs", trial=index))
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), atol=0, rtol=0)
    assert ours.validation["train_loss"] == theirs.validation["train_loss"]


def test_a_table_of_epochs_ranks_as_the_trials_do(best):
    folder, records = best
    history = load_results(folder, history=True)
    tested = history.loc[history["test_performance"].notna(), "epoch"]
    assert tested.tolist() == [record.selected_epoch for record in records]
    (ours,), (theirs,) = verdict(history), verdict(load_results(folder))
    for name in ("performance", "test_performance"):
        assert ours.best.metrics[name].mean == theirs.best.metrics[name].mean


@pytest.mark.parametrize("after_the_best", [0, 1])
def test_the_best_weights_outlive_an_interruption(best, tmp_path, after_the_best):
    expected = best[1][0]
    stop = expected.selected_epoch + after_the_best
    before = sweep_in_process(tmp_path, noisy(), epochs=stop)[0]
    record = sweep_in_process(tmp_path, noisy())[0]
    assert [m["seconds"] for m in record.history[:stop]] == [m["seconds"] for m in before.history]
    assert results_of(record) == results_of(expected)
    weights = record.newest(".model.safetensors")
    assert record.checksums[weights] == expected.checksums[weights]


def test_patience_ends_a_trial_as_completed(best, tmp_path):
    records = sweep_in_process(tmp_path, noisy(patience=2, epochs=30))
    for record, full in zip(records, best[1], strict=True):
        assert (record.status, record.epochs) == ("completed", record.selected_epoch + 2)
        assert record.history[2]["train_loss"] == full.history[2]["train_loss"]
        assert record.test


def test_the_objective_selects_and_the_warm_up_is_no_candidate():
    history = curve((1.0, 0.0), (0.9, 0.2), (0.7, 0.0), (0.7, 0.0), (0.6, 0.1))
    options = TrainOptions(select="best", warmup_epochs=1, patience=2)
    assert selected_epoch(history, options, Objective()) == 2
    assert selected_epoch(history, options, Objective(beta=3)) == 3
    assert selected_epoch(history, options, Objective(max_violation=0.05)) == 3
    ended = [is_complete(history[:n], options, Objective(beta=3)) for n in range(1, 6)]
    assert ended == [False, False, False, False, True]


def test_a_forecast_adds_what_completed_trials_gained_on_their_best_so_far():
    def record(status, selections, *performances):
        history = curve(*((performance, 0.0) for performance in performances))
        params = {"integration": "static"}
        return TrialRecord(
            status, status, params, 0, status=status, history=history, selections=selections
        )

    completed = record("completed", {2: 1, 4: 3}, 0.6, 0.2, 0.7, 0.1)
    pruned = record("pruned", {2: 1}, 0.5, 0.3)
    assert forecasts([completed, pruned]) == {"pruned": pytest.approx((0.6, 0.0))}


def test_asha_judges_a_trial_by_its_best_epoch_so_far(tmp_path):
    scheduler = {"name": "asha", "grace_epochs": 4, "protect_axes": False}
    spec = small_spec(TOY, 8, train={"epochs": 5, "batch_size": 8, "select": "best"})
    spec["space"]["lr"] = {"log": [0.3, 1.5]}
    records = sweep_in_process(tmp_path, spec | {"scheduler": scheduler})

    def below_the_median(epochs):
        scores = [max(score_of(m, Objective()) for m in r.history[epochs]) for r in records]
        earlier = [torch.tensor(scores[:n], dtype=torch.float64) for n in range(1, 8)]
        return [False] + [scores[len(e)] < float(e.quantile(0.5)) for e in earlier]

    assert below_the_median(slice(0, 4)) != below_the_median(slice(3, 4))
    assert [record.status == "pruned" for record in records] == below_the_median(slice(0, 4))


def test_a_stored_sweep_refuses_another_selection_and_says_how_to_go_on(tmp_path):
    spec = small_spec(TOY)
    sweep_in_process(tmp_path, spec)
    assert not any("select" in key for key in SweepFolder(tmp_path).manifest().comparable)
    as_first_release(tmp_path)
    message = "train.select was 'last' and is now 'best'.*give the folder as both the sweep file"
    with pytest.raises(InputError, match=message):
        sweep_in_process(tmp_path, small_spec(TOY, train={"select": "best"}))
    again = read_spec_or_folder(str(tmp_path), ["search.trials=2"])
    assert len(sweep_in_process(tmp_path, again)) == 2

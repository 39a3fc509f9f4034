"""Raising `train.epochs`, against a sweep that had that many from the start."""

import pytest

from tests.internals import SweepFolder, weights_of
from tests.sweeps import TOY, kept_checkpoints, results_of, sweep_in_process, trials
from tests.trial.changes.own_task import as_first_release, small_spec, write_task
from tune_constraints import InputError, load_results
from tune_constraints.analysis import errors
from tune_constraints.store import _retention
from tune_constraints.sweep import _opening


def spec(epochs, count=2, task=TOY, **train):
    own = small_spec(task, count, "monotone", {"epochs": epochs, "batch_size": 16, **train})
    return own | {"space": own["space"] | {"lr": {"log": [0.003, 0.7]}}}


def outcome(records):
    """Each trial's status, figures and weights."""
    return [
        (
            record.status,
            record.selected_epoch,
            results_of(record),
            record.status == "completed" and record.checksums[weights_of(record)],
        )
        for record in records
    ]


def was_continued(before, after):
    """Whether the earlier epochs are the very ones that were timed, and not repetitions."""
    return [epoch["seconds"] for epoch in before.history] == [
        epoch["seconds"] for epoch in after.history[: before.epochs]
    ]


@pytest.mark.parametrize(
    "train",
    [{}, {"select": "best"}, {"warmup_epochs": 1, "warmup_lr": 0.05}, {"steps_per_epoch": 3}],
    ids=["plain", "best", "two stages", "short epochs"],
)
def test_trials_go_on_and_end_as_in_a_fresh_run(tmp_path, train):
    short = sweep_in_process(tmp_path / "out", spec(3, **train))
    longer = sweep_in_process(tmp_path / "out", spec(5, **train))
    fresh = sweep_in_process(tmp_path / "fresh", spec(5, **train))
    assert outcome(longer) == outcome(fresh)
    assert all(map(was_continued, short, longer))
    assert load_results(tmp_path / "out", tmp_path / "fresh")["setup"].nunique() == 1
    manifest = SweepFolder(tmp_path / "out").manifest()
    assert manifest.notes()[0].endswith("train.epochs was raised from 3 to 5.")
    both = [errors(tmp_path / name, trial=0, against=1) for name in ("out", "fresh")]
    assert both[0].equals(both[1])


def test_asha_decides_which_are_worth_it_as_it_would_have(tmp_path):
    asha = {"scheduler": {"name": "asha", "grace_epochs": 2, "protect_axes": False}}
    short = sweep_in_process(tmp_path / "out", spec(2, 8) | asha)
    assert {record.status for record in short} == {"completed"}
    longer = sweep_in_process(tmp_path / "out", spec(5, 8) | asha)
    assert outcome(longer) == outcome(sweep_in_process(tmp_path / "fresh", spec(5, 8) | asha))
    assert {2, 5} <= {record.epochs for record in longer}
    names = {path.name for path in tmp_path.glob("out/checkpoints/*")}
    stopped = [old for old, new in zip(short, longer, strict=True) if new.epochs == 2]
    assert {*kept_checkpoints(longer + stopped), *map(weights_of, short)} == names


def test_a_trial_that_ran_out_of_patience_stays_as_it_is(tmp_path):
    short = sweep_in_process(tmp_path / "out", spec(3, 6, patience=1))
    longer = sweep_in_process(tmp_path / "out", spec(6, 6, patience=1))
    assert outcome(longer) == outcome(sweep_in_process(tmp_path / "fresh", spec(6, 6, patience=1)))
    assert {a.history == b.history for a, b in zip(short, longer, strict=True)} == {True, False}


def test_only_the_best_states_are_kept_and_the_rest_train_again(tmp_path, monkeypatch):
    sweep_in_process(tmp_path / "out", spec(2, 1))
    (state,) = tmp_path.glob("out/checkpoints/*.epoch*")
    monkeypatch.setattr(_retention, "MOST_BYTES", 2.5 * state.stat().st_size)
    short = sweep_in_process(tmp_path / "out", spec(2, 4))
    best = load_results(tmp_path / "out").nlargest(2, "score").index
    longer = sweep_in_process(tmp_path / "out", spec(3, 4))
    assert list(map(was_continued, short, longer)) == [place in best for place in range(4)]
    sweep_in_process(tmp_path / "fresh", spec(3, 1))
    assert outcome(longer) == outcome(sweep_in_process(tmp_path / "fresh", spec(3, 4)))


def test_it_survives_a_kill_at_either_step_and_works_on_the_first_release(tmp_path, monkeypatch):
    out = tmp_path / "out"
    sweep_in_process(out, spec(2))
    as_first_release(out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(_opening, "carry_from_shorter_run", lambda *arguments: 1 / 0)
        sweep_in_process(out, spec(4))
    assert sweep_in_process(out, spec(4), epochs=1)[0].epochs == 2
    assert outcome(sweep_in_process(out, spec(4))) == outcome(
        sweep_in_process(tmp_path / "fresh", spec(4))
    )


def test_confirming_goes_on_too_but_not_what_has_left_the_space(tmp_path):
    def confirmed(epochs, rates):
        own = spec(epochs) | {"search": {"algorithm": "grid"}, "confirm": {"seeds": 1}}
        return own | {"space": own["space"] | {"lr": rates}}

    sweep_in_process(tmp_path, confirmed(2, [1e-6, 0.1]))
    for record in sweep_in_process(tmp_path, confirmed(3, [0.1])):
        goes_on = record.params["lr"] == 0.1 or record.cell.is_baseline
        assert (record.status, record.epochs, goes_on) == ("completed", 3, True)
    assert [record.stage for record in trials(tmp_path)].count("confirm") == 2


OWN_SCHEDULER = """
    def build_scheduler(self, optimizer, options, steps):
        return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)"""
OWN_OPTIMISER = """
    def build_optimizer(self, model, options):
        return torch.optim.SGD(model.parameters(), options.lr / options.epochs)"""


@pytest.mark.parametrize(
    ("body", "train", "reason"),
    [
        ("    pass", {"schedule": "cosine"}, "`schedule: cosine` fits the learning rate"),
        ("    pass", {"schedule_warmup": 0.5}, "`schedule_warmup: 0.5` fits"),
        (OWN_SCHEDULER, {}, "Task.build_scheduler may fit"),
        (OWN_OPTIMISER, {}, "Task.build_optimizer may read options.epochs"),
    ],
    ids=["schedule", "warm-up", "scheduler", "optimiser"],
)
def test_it_says_why_going_on_would_not_equal_a_fresh_run(tmp_path, body, train, reason):
    task, out = write_task(tmp_path, body), tmp_path / "out"
    short = sweep_in_process(out, spec(1, 1, task, **train))
    assert not list(out.glob("checkpoints/*.epoch*"))
    with pytest.raises(InputError, match=f"was 1 and is now 2, and .* fresh run, because {reason}"):
        sweep_in_process(out, spec(2, 1, task, **train))
    (again,) = sweep_in_process(out, spec(2, 1, task, **train), accept_changes=True)
    assert again.epochs == 2 and not was_continued(short[0], again)


def test_more_epochs_excuse_no_other_change(tmp_path):
    short = sweep_in_process(tmp_path, spec(1, 1))
    with pytest.raises(InputError, match=r"train\.clip_norm was None .* train\.epochs was 1"):
        sweep_in_process(tmp_path, spec(2, 1, clip_norm=1))
    assert trials(tmp_path) == short

"""Each rule of the pruner, on a few scores chosen by hand."""

from itertools import count

import pytest

from tests.internals import Pruner, SweepSpec, TrialRecord

CELL = {"loss": "soft", "exploration": "top1", "integration": "static"}
BASELINE = {"loss": "none"}
_numbers = count()


def make_pruner(scheduler=None, **blocks):
    """Rungs at epochs 1, 2, 4 and 8, where the better half goes on."""
    scheduler = {"name": "asha", "grace_epochs": 1, "protect_axes": False, **(scheduler or {})}
    spec = {"task": "ste", "scheduler": scheduler, "train": {"epochs": 8}, **blocks}
    return Pruner(SweepSpec.parse(spec))


def trial(params=CELL, **fields):
    return TrialRecord(f"t{next(_numbers):04d}", "config", params, 0, **fields)


def stops(pruner, performance, record=None, *, epoch=1, violation=0.0, collapsed=False):
    record = record or trial()
    metrics = {"performance": performance, "violation": violation}
    record.history.append(metrics | {"collapsed": collapsed, "items": 100})
    return pruner.should_stop(record, epoch, record.history[-1])


@pytest.mark.parametrize(("factor", "stopped"), [(2, False), (4, True)])
def test_one_in_reduction_factor_goes_on(factor, stopped):
    pruner = make_pruner({"reduction_factor": factor})
    assert not any(stops(pruner, score) for score in (0.1, 0.3, 0.5, 0.7, 0.9))
    assert stops(pruner, 0.6) == stopped


@pytest.mark.parametrize("warmup", [0, 3])
def test_the_grace_period_follows_the_trials_own_warm_up(warmup):
    pruner = make_pruner({"grace_epochs": 2})
    good, poor = trial(), trial(CELL | {"warmup_epochs": warmup})
    for epoch in range(1, 8):
        stops(pruner, 0.9, good, epoch=epoch)
    decisions = [stops(pruner, 0.1, poor, epoch=epoch) for epoch in range(1, warmup + 3)]
    assert decisions == [False] * (warmup + 1) + [True]


def test_the_last_epoch_is_no_rung():
    pruner = make_pruner({"grace_epochs": 8})
    assert not any(stops(pruner, score, epoch=8) for score in (0.9, 0.1))


def test_neither_a_confirm_trial_nor_a_sweep_without_a_scheduler_is_pruned():
    pruner, off = make_pruner(), make_pruner({"name": "none"})
    assert not any(stops(off, score) for score in (0.9, 0.1))
    stops(pruner, 0.9)
    assert not stops(pruner, 0.1, trial(stage="confirm"))
    assert stops(pruner, 0.1)


@pytest.mark.parametrize(
    ("objective", "flaw", "stopped"),
    [
        ({}, {"violation": 0.1}, False),
        ({}, {"violation": 0.8}, True),
        ({}, {"collapsed": True}, True),
        ({"max_violation": 0.05}, {"violation": 0.1}, True),
    ],
)
def test_trials_are_compared_by_the_objective(objective, flaw, stopped):
    pruner = make_pruner(objective=objective)
    stops(pruner, 0.5)
    assert stops(pruner, 0.9, **flaw) == stopped


@pytest.mark.parametrize(("confirm", "stopped"), [(None, True), ({"seeds": 2}, False)])
def test_the_best_baseline_is_spared_and_with_confirm_every_one(confirm, stopped):
    pruner = make_pruner(confirm=confirm)
    stops(pruner, 0.9)
    assert not stops(pruner, 0.2, trial(BASELINE))
    assert stops(pruner, 0.1, trial(BASELINE)) == stopped


def test_an_axis_value_keeps_one_leader_at_each_rung():
    pruner, other = make_pruner({"protect_axes": True}), CELL | {"loss": "real"}
    good, leader = trial(), trial(other)
    stops(pruner, 0.9, good)
    stops(pruner, 0.9, good, epoch=2)
    assert not stops(pruner, 0.3, leader)
    assert stops(pruner, 0.3, trial(other))  # A tie is no lead.
    assert not stops(pruner, 0.35, trial(other))
    assert not stops(pruner, 0.2, leader, epoch=2)


@pytest.mark.parametrize(
    ("status", "collapsed", "stopped"),
    [
        ("completed", False, True),
        ("completed", True, False),
        ("diverged", False, False),
        ("failed", False, False),
    ],
)
def test_a_leader_that_ends_badly_makes_room_for_another(status, collapsed, stopped):
    pruner, other = make_pruner({"protect_axes": True}), CELL | {"loss": "real"}
    leader = trial(other)
    stops(pruner, 0.9)
    stops(pruner, 0.3, leader)
    stops(pruner, 0.3, leader, epoch=8, collapsed=collapsed)
    leader.status = status
    assert stops(pruner, 0.2, trial(other)) == stopped


def test_performance_decides_between_equal_scores():
    pruner = make_pruner()
    assert not any(stops(pruner, figure, violation=1.0) for figure in (0.2, 0.4, 0.6))
    assert stops(pruner, 0.3, violation=1.0)
    assert not stops(pruner, 0.5, violation=1.0)

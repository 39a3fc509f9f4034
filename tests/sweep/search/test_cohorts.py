"""Which trials the driver puts on one worker, and what it makes of their reports."""

import os
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.internals import (
    CohortSizes,
    Epochs,
    Place,
    Surface,
    SweepFolder,
    SweepGroup,
    TrialRun,
    plan_conditions,
    read_spec,
)
from tests.sweeps import toy_spec
from tune_constraints.core import InputError, LoadContext

SPACE = {
    "loss": ["soft", "binary"],
    "exploration": "top1",
    "integration": ["static", "monotone", "proj_sup"],
    "lr": {"log": [0.003, 0.3]},
}
METRICS = {"performance": 0.5, "violation": 0.1, "collapsed": False, "items": 10}
DONE = {"epoch": 1, "metrics": METRICS, "status": "completed"}
DIVERGED = {"status": "diverged", "error": "the loss is nan"}


def grid(per_cell=6, space=None, **blocks):
    search = {"algorithm": "grid", "per_cell": per_cell}
    usual = {"search": search, "space": SPACE | (space or {}), "train": {"epochs": 1}}
    return toy_spec(**usual | blocks)


@contextmanager
def opened(folder, spec, largest=16, mixes=True):
    with SweepGroup(SweepFolder(folder)) as sweep_group:
        ((sweep, data),) = sweep_group.open(plan_conditions(read_spec(spec)), LoadContext())
        sweep.trial_queue.allow_cohorts(CohortSizes(largest, 2, largest > 1, mixes))
        yield sweep_group, sweep, data


def next_cohort(sweep_group, room=1):
    if found := sweep_group.next_trial(room):
        return [found[1], *sweep_group.companions(found[0], [found[1]], room)]
    return []


def report(sweep_group, records, reports, place=None):
    reports = {record.trial: reports(record) for record in records}
    return sweep_group.report_all("", reports, lambda: place)


def cohorts(folder, spec, **sizes):
    """The trials of each worker in turn, when each ends at once."""
    found = []
    with opened(folder, spec, **sizes) as (sweep_group, _, _):
        while cohort := next_cohort(sweep_group):
            found.append(cohort)
            report(sweep_group, cohort, lambda record: DONE)
        assert sweep_group.done
    return found


def test_a_grid_has_the_same_trials_in_cohorts_of_one_shape_that_mix_cells(tmp_path):
    spec = grid(space={"hidden": [4, 8]})
    together, alone = (
        cohorts(tmp_path / "a", spec, largest=24),
        cohorts(tmp_path / "b", spec, largest=1),
    )
    assert sorted(map(len, together)) == [12, 12, 24, 24] and len(alone) == 72
    assert Counter(r.config for own in together for r in own) == Counter(r.config for (r,) in alone)
    for own in together:  # Only the projections pay for a second backward pass.
        assert len({(r.params["hidden"], r.params["integration"] == "proj_sup") for r in own}) == 1
        assert len({record.cell for record in own}) > 1


@pytest.mark.parametrize(("room", "sizes"), [(9, [4] * 9), (2, [9] * 2)])
def test_cohorts_are_even_and_every_worker_has_one(tmp_path, room, sizes):
    with opened(tmp_path, grid()) as (sweep_group, _, _):
        assert [len(next_cohort(sweep_group, room)) for _ in range(room + 1)] == [*sizes, 0]


@pytest.mark.parametrize(("mixes", "sizes"), [(True, [9]), (False, [3, 3, 3])])
def test_the_confirm_stage_mixes_seeds_where_the_task_allows(tmp_path, mixes, sizes):
    space = {"loss": ["none", "soft"], "integration": ["static", "proj_sup"]}
    found = cohorts(tmp_path, grid(2, space, confirm={"per": "cell", "seeds": 3}), mixes=mixes)
    assert [len(own) for own in found if own[0].stage == "confirm"] == sizes


def test_a_search_has_a_third_of_its_trials_under_way_and_fits_its_model_for_several(
    tmp_path, monkeypatch
):
    fits, expect = [], Surface.expect
    monkeypatch.setattr(Surface, "expect", lambda *given: fits.append(1) or expect(*given))
    found = cohorts(tmp_path, grid(search={"trials": 96}), largest=256)
    assert list(map(len, found)) == [32, 32, 32]
    assert len({record.config for own in found for record in own}) == 96
    assert 0 < len(fits) / 2 <= 24  # Each fit is of two surfaces.


def test_new_trials_take_the_rows_of_those_that_have_ended(tmp_path):
    with opened(tmp_path, grid(train={"epochs": 2}), largest=12) as (sweep_group, sweep, _):
        first = next_cohort(sweep_group)
        going_on = {"epoch": 1, "metrics": METRICS}
        ended = report(
            sweep_group, first, lambda record: DIVERGED if record in first[:5] else going_on
        )
        assert ended == [record.trial for record in first[:5]]
        joining = sweep_group.companions(sweep, first[5:], 1)
        assert [record.epochs for record in joining] == [0] * 5
        assert sweep.trial_queue.busy == 1 and len(sweep.trial_queue.running) == 12


def test_a_cohort_that_loses_its_worker_is_halved_until_a_trial_is_alone(tmp_path):
    with opened(tmp_path, grid(2)) as (sweep_group, sweep, _):
        sizes = []
        while len(cohort := next_cohort(sweep_group)) > 1:
            sizes.append(len(cohort))
            sweep.trial_queue.cohorts.halve(cohort)
            sweep_group.requeue_running()
    assert sizes == [12, 6, 3, 2]


@pytest.mark.parametrize("diverging", [5, 12])
def test_divergence_in_a_cohort_benches_no_gpu(tmp_path, diverging):
    """Some of the first cohort's trials diverge, or all; the later cohorts end well."""
    gpus = [Place("id", "host", str(gpu)) for gpu in range(2)]
    with opened(tmp_path, grid(), largest=12) as (sweep_group, sweep, _):
        sweep_group.triage.slots_without = lambda excluded: len(gpus) - len(excluded)
        first = next_cohort(sweep_group)
        report(sweep_group, first, lambda r: DIVERGED if r in first[:diverging] else DONE, gpus[0])
        while cohort := next_cohort(sweep_group):
            assert not sweep_group.triage.excluded and not set(map(id, cohort)) & set(
                map(id, first)
            )
            report(sweep_group, cohort, lambda record: DONE, gpus[0])
        statuses = Counter(record.status for record in sweep.ledger.trials.values())
    assert statuses == {"diverged": diverging, "completed": 36 - diverging}


def test_a_gpu_that_fails_cohort_after_cohort_is_excluded(tmp_path):
    broken = Place("id", "host", "0")
    with opened(tmp_path, grid(), largest=6) as (sweep_group, _, _):
        sweep_group.triage.slots_without = lambda excluded: 2 - len(excluded)
        for _ in range(3):
            report(sweep_group, next_cohort(sweep_group), lambda record: DIVERGED, broken)
        assert sweep_group.triage.excluded == {broken}


def test_an_epoch_is_one_checkpoint_and_one_write_to_the_ledger(tmp_path, monkeypatch):
    synced, sync = [], os.fsync
    with opened(tmp_path, grid(2, train={"epochs": 4})) as (sweep_group, sweep, data):
        monkeypatch.setattr(os, "fsync", lambda file: synced.append(file) or sync(file))
        cohort, epochs = next_cohort(sweep_group), Epochs()
        assert (len(cohort), len(synced)) == (12, 2)  # The first trial's start, and the others'.
        runs = [
            TrialRun(sweep.plan.recipe, data, r.params, 0, store=sweep.store, device="cpu")
            for r in cohort
        ]
        counts = []
        for _ in range(4):
            synced.clear()
            reports = dict(zip((r.trial for r in cohort), epochs.run(runs), strict=True))
            sweep_group.report_all("", reports, lambda: None)
            counts.append((len(synced), len(sweep.store.names())))
    # The last epoch also keeps the trials' weights, and their outputs on each item.
    assert counts == [(2, 1), (2, 1), (2, 1), (4, 2)]


@pytest.mark.parametrize("value", [0, True, "many", 1.5])
def test_the_setting_is_checked(value):
    with pytest.raises(InputError, match=r"resources.cohort: expected auto, or a number"):
        read_spec(grid(resources={"cohort": value}))

"""Who is blamed for a failure. The sweep_group is real; the GPUs and their trials are simulated."""

import heapq
import logging
import random
import re
from collections import Counter
from itertools import count

import pytest

from tests.internals import (
    Place,
    SweepFolder,
    SweepGroup,
    peer_seconds_if_slow,
    plan_conditions,
    read_spec,
    seconds_allowed,
)
from tests.sweep.search.test_decisions import next_report
from tests.sweeps import toy_spec
from tune_constraints import SweepError
from tune_constraints.core import LoadContext

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
NAN = {"status": "diverged", "error": "the loss is nan"}


def failure(error):
    return {"status": "failed", "error": error, "traceback": error}


def spec_of(trials, **search):
    return toy_spec(search={"algorithm": "random", "trials": trials, **search})


def opened(sweep_group, spec):
    return [sweep for sweep, _ in sweep_group.open(plan_conditions(read_spec(spec)), LoadContext())]


def simulate(folder, spec, gpus, trouble, per_gpu=1):
    """The records, how often each trial went wrong, and the GPUs that ended excluded.

    `trouble` gives a trial's failure on a GPU at a time, or None. An epoch takes about 1, and a
    failure 0.01.
    """
    places = [Place("id", "host", str(gpu)) for gpu in range(gpus)]
    chance, order, wrong = random.Random(0), count(), Counter()
    free, events, now = places * per_gpu, [], 0.0

    def begin_epoch(sweep, record, place):
        report = trouble(record, int(place.gpu), now)
        end = now + (0.01 if report else chance.uniform(0.5, 1.5))
        heapq.heappush(events, (end, next(order), sweep, record, place, report))

    with SweepGroup(SweepFolder(folder)) as sweep_group:
        sweeps = opened(sweep_group, spec)
        sweep_group.triage.slots_without = lambda excluded: (gpus - len(excluded)) * per_gpu
        while not sweep_group.done:
            while found := sweep_group.next_trial(
                sweep_group.triage.slots_without(sweep_group.triage.excluded)
            ):
                place = next(
                    (place for place in free if place not in sweep_group.triage.excluded), None
                )
                if place is None:  # It was excluded just now, and its worker declines.
                    found[0].trial_queue.requeue(found[1].trial)
                    break
                free.remove(place)
                begin_epoch(*found, place)
            if not events:
                break
            now, _, sweep, record, place, report = heapq.heappop(events)
            wrong[sweep.name_of(record)] += bool(report)
            report = report or next_report(record, 4)
            if sweep_group.report(sweep.name, record.trial, report, lambda place=place: place):
                free.insert(0, place)
            else:
                begin_epoch(sweep, record, place)
        assert sweep_group.done
        records = [record for sweep in sweeps for record in sweep.ledger.trials.values()]
        return records, wrong, {int(place.gpu) for place in sweep_group.triage.excluded}


def gone_wrong(records):
    return {record.trial for record in records if record.status in ("failed", "diverged")}


def named(caplog):
    return set(map(int, re.findall(r"no longer uses GPU (\d+) of host", caplog.text)))


@pytest.mark.parametrize("per_gpu", [1, 3])
@pytest.mark.parametrize(("bad", "report"), [({5}, NAN), ({0, 1, 2, 3}, failure(ECC))])
def test_gpus_that_go_bad_cost_no_trial(tmp_path, caplog, bad, report, per_gpu):
    def trouble(record, gpu, now):
        return report if gpu in bad and now > 3 else None

    records, _, excluded = simulate(tmp_path, spec_of(96), 8, trouble, per_gpu)
    assert len(records) == 96
    assert gone_wrong(records) == set()
    assert excluded == named(caplog) == bad
    assert report["error"] in caplog.text


@pytest.mark.parametrize("per_gpu", [1, 3])
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_trials_that_fail_anywhere_cost_no_gpu(tmp_path, caplog, share, per_gpu):
    def trouble(record, gpu, now):
        return failure(record.trial) if random.Random(record.trial).random() < share else None

    records, wrong, excluded = simulate(tmp_path, spec_of(96), 4, trouble, per_gpu)
    assert gone_wrong(records) == {record.trial for record in records if trouble(record, 0, 0)}
    assert not excluded
    assert not [entry for entry in caplog.records if entry.levelno >= logging.WARNING]
    if share == 0.1:
        assert list(wrong.values()).count(1) > len(gone_wrong(records)) / 2  # Few ran twice.


def test_bad_trials_and_a_bad_gpu_are_told_apart_in_every_condition(tmp_path, caplog):
    def trouble(record, gpu, now):
        own = failure(record.trial) if int(record.trial[1:]) % 4 == 0 else None
        return failure(ECC) if gpu == 0 else own

    spec = spec_of(20) | {"ablate": {"task.size": [32, 64]}}
    records, _, excluded = simulate(tmp_path, spec, 3, trouble)
    errors = [record.error for record in records if record.status == "failed"]
    assert errors == ["t0000", "t0004", "t0008", "t0012", "t0016"] * 2
    assert excluded == named(caplog) == {0}


@pytest.mark.parametrize("per_gpu", [1, 2])
def test_a_bad_gpu_costs_no_trial_while_the_only_good_one_is_under_suspicion(tmp_path, per_gpu):
    """GPU 0 is excluded for trials that fail anywhere, and GPU 1, the bad one, is then alone."""
    hopeless = {f"t{number:04}" for number in range(3 * per_gpu + 2)}

    def trouble(record, gpu, now):
        return failure(ECC) if gpu == 1 else record.trial in hopeless and failure(record.trial)

    records, _, _ = simulate(tmp_path, spec_of(24), 2, trouble, per_gpu)
    assert gone_wrong(records) == hopeless


def test_a_trial_that_fails_twice_keeps_the_error_from_the_gpu_that_works(tmp_path):
    with SweepGroup(SweepFolder(tmp_path)) as sweep_group:
        opened(sweep_group, spec_of(2))
        good, bad = Place("id", "host", "0"), Place("id", "host", "1")
        sweep_group.triage.slots_without = lambda excluded: 2 - len(excluded)
        _, first = sweep_group.next_trial(2)
        while not sweep_group.report("", first.trial, next_report(first, 4), lambda: good):
            pass
        for place, error in (good, "its own fault"), (bad, ECC):
            _, last = sweep_group.next_trial(2)
            sweep_group.report("", last.trial, failure(error), lambda place=place: place)
        assert (last.status, last.error) == ("failed", "its own fault")


def test_a_single_failure_at_the_end_gets_a_second_opinion(tmp_path, caplog):
    records, _, _ = simulate(tmp_path, spec_of(4), 4, lambda r, gpu, now: gpu == 2 and failure(ECC))
    assert not gone_wrong(records)
    assert "t0002 failed on GPU 2 of host and ended well elsewhere" in caplog.text


def test_a_failing_trial_does_not_tour_a_large_cluster(tmp_path):
    records, wrong, excluded = simulate(tmp_path, spec_of(1), 64, lambda *_: failure("a bug"))
    assert (gone_wrong(records), wrong, excluded) == ({"t0000"}, {"t0000": 4}, set())


def test_a_bug_in_every_trial_still_stops_the_sweep_and_blames_no_gpu(tmp_path, caplog):
    with pytest.raises(SweepError, match="the first 5 trials all failed alike"):
        simulate(tmp_path, spec_of(96), 8, lambda *_: failure("a bug"))
    assert not named(caplog)


def test_the_sweep_stops_when_its_only_gpu_goes_bad(tmp_path):
    with pytest.raises(SweepError, match="5 trials in a row failed on GPU 0 of host"):
        simulate(tmp_path, spec_of(30), 1, lambda r, gpu, now: now > 9 and failure(ECC))
    own = failure("RuntimeError: CUDA error: device-side assert triggered")
    records, _, _ = simulate(tmp_path / "b", spec_of(30), 1, lambda r, gpu, now: now > 9 and own)
    assert len(gone_wrong(records)) > 5


def test_a_suspect_returns_when_no_other_node_is_left_and_a_broken_gpu_does_not(tmp_path):
    suspect, other, broken = (Place(name, name, "0") for name in "abc")
    places = {suspect, other, broken}
    with SweepGroup(SweepFolder(tmp_path)) as sweep_group:
        opened(sweep_group, spec_of(1))
        sweep_group.triage.slots_without = lambda excluded: len(places - set(excluded))
        sweep_group.triage.exclude_broken({broken})
        _, record = sweep_group.next_trial(2)
        sweep_group.report("", record.trial, failure(ECC), lambda: suspect)
        assert sweep_group.next_trial(2)[1] is record
        assert sweep_group.triage.excluded == {suspect, broken}
        places.remove(other)
        sweep_group.next_trial(1)
        assert sweep_group.triage.excluded == {broken}


def test_the_time_limit_counts_recorded_epochs_and_slowness_is_judged_by_peers(tmp_path):
    def run_epoch(seconds):
        _, record = sweep_group.next_trial(9)
        report = next_report(record, 4)
        report["metrics"]["seconds"] = seconds
        sweep_group.report("", record.trial, report)
        return record

    with SweepGroup(SweepFolder(tmp_path)) as sweep_group:
        (sweep,) = opened(sweep_group, spec_of(8, trial_time_limit="2m"))
        record = run_epoch(500)
        run_epoch(2), run_epoch(9)
        assert peer_seconds_if_slow(sweep, record, 1000) is None  # Two peers are too few.
        assert seconds_allowed(sweep, run_epoch(20)) == 100
        assert peer_seconds_if_slow(sweep, record, 89) is None
        assert peer_seconds_if_slow(sweep, record, 90) == 9
        run_epoch(1), run_epoch(1)
        assert peer_seconds_if_slow(sweep, record, 59) is None
        assert peer_seconds_if_slow(sweep, record, 60) == 2

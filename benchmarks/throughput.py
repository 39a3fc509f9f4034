"""Epochs a second in a sweep that is under way, against the same epochs in a bare process.

A shared machine's speed can change by a third within a minute. So the two sides run at the same
time, each on one core, and swap cores from turn to turn. The sweep's core also has its driver and
all of Ray.
"""

import os
import tempfile
import time
from contextlib import contextmanager
from statistics import median

from benchmarks import bare
from benchmarks.figures import Figure
from benchmarks.watching import watch
from benchmarks.workloads import COMMAND, CORES, call, write
from tune_constraints.store._folder import SweepFolder

TRIALS_BY_STEPS = {64: 12, 128: 8, 256: 4}
"""For each length of an epoch, how many trials a turn has."""

TURNS_PER_REPEAT = 2


def run(setup):
    if CORES < 2:
        return
    for steps, trials in TRIALS_BY_STEPS.items():
        spec = setup.snli()
        spec["search"] |= {"trials": trials, "concurrency": 1}
        spec["train"]["steps_per_epoch"] = steps
        rates = list(turns(spec, setup.scratch, TURNS_PER_REPEAT * setup.repeats))
        ours, theirs = map(median, zip(*rates, strict=True))
        each = ", ".join(f"{ours / theirs:.0%}" for ours, theirs in rates)
        yield Figure(
            f"SNLI sweep after start-up, epochs of {steps} steps: throughput against bare training",
            median(ours / theirs for ours, theirs in rates),
            f"{ours:.2f} against {theirs:.2f} epochs a second, so a bare epoch takes "
            f"{1 / theirs:.2f} s. Each turn: {each}",
            "{:.0%}",
            at_least=0.9,
        )


def turns(spec, scratch, count):
    """Each turn's two rates. With one worker, the sweep has the same trials every time."""
    file, out = write(spec, scratch / "snli.yaml"), tempfile.mkdtemp(dir=scratch)
    call(*COMMAND, "run", file, "--out", out)
    records, cores = SweepFolder(out).trials(), sorted(os.sched_getaffinity(0))[:2]
    with bare.processes(spec, count=1) as pool:
        for _ in range(count):
            cores.reverse()
            pool.submit(os.sched_setaffinity, 0, cores[:1]).result()
            with only_on(cores[1:]):
                yield side_by_side(file, tempfile.mkdtemp(dir=scratch), pool, records)


def side_by_side(file, out, pool, records):
    jobs = []

    def start_bare():
        # Twice over, so that the sweep never has the machine to itself.
        jobs.extend(pool.submit(bare.train, own.params, own.epochs) for own in 2 * records)

    ours = epoch_times(file, out, start_bare)
    for job in jobs[len(records) :]:
        job.cancel()
    curves = [job.result() for job in jobs[: len(records)]]
    for record, curve in zip(SweepFolder(out).trials(), curves, strict=True):
        assert curve[-1]["metrics"]["train_loss"] == record.history[-1]["train_loss"]
    return rate(ours, 1), rate([[report["time"] for report in curve] for curve in curves], 1)


@contextmanager
def only_on(cores):
    """Keep this process, and those that it starts, to `cores`."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def epoch_times(file, out, at_first_epoch=lambda: None):
    """Run the command, and return for each trial the times at which its epochs were recorded."""
    times = {}
    with watch(file, out) as events:
        for event in events:
            if "epoch" in event and not any(times.values()):
                at_first_epoch()
            times.setdefault(event["trial"], []).extend([time.monotonic()] * ("epoch" in event))
    return list(times.values())


def rate(times, at_once):
    """Epochs a second after start-up, which ends when the first trials have each trained one."""
    start = max(trial[0] for trial in times[:at_once])
    later = [moment for trial in times for moment in trial if moment > start]
    return len(later) / (max(later) - start)

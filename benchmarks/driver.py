"""The platform's own cost: trials with next to no work in them, and what each costs the driver."""

import tempfile
from statistics import median
from typing import NamedTuple

from benchmarks.figures import Figure, medians
from benchmarks.workloads import answer

STEADY, LONG, EPOCHS = 600, 2000, 21


class Costs(NamedTuple):
    """A trial's seconds and the driver's MiB, early and late; and the driver's CPU seconds."""

    early_seconds: float
    late_seconds: float
    early_memory: float
    late_memory: float
    cpu_of_report: float
    cpu_of_trial: float


def run(setup):
    def sweep(side, trials, epochs=1):
        folder = tempfile.mkdtemp(dir=setup.scratch)
        return answer("trivial_sweep", side, trials, epochs, folder)["marks"]

    def rate(side):
        return lambda: 1 / _per_trial(sweep(side, STEADY), STEADY // 2, STEADY)[0]

    rates = medians({side: rate(side) for side in ("ours", "stock")}, setup.repeats)
    yield Figure(
        "Trivial trials a second, steady: against stock Tune with actor reuse",
        rates["ours"] / rates["stock"],
        f"{rates['ours']:.0f} against {rates['stock']:.0f}",
        at_least=1,
    )
    runs = [_costs(sweep("ours", LONG), sweep("ours", 100, EPOCHS)) for _ in range(setup.repeats)]
    costs = Costs(*map(median, zip(*runs, strict=True)))
    early, late = costs.early_seconds, costs.late_seconds
    before, after = costs.early_memory, costs.late_memory
    report, trial = costs.cpu_of_report, costs.cpu_of_trial
    when = f"at trial {LONG:,} against trial {LONG // 10}"
    detail = f"{1000 * late:.1f} ms against {1000 * early:.1f} ms"
    yield Figure(f"Time for a trial, {when}", late / early, detail, at_most=2)
    detail = f"{after:.0f} MiB against {before:.0f} MiB"
    yield Figure(f"The driver's memory, {when}", after / before, detail, at_most=2)
    detail = f"Trials of {EPOCHS} epochs against trials of one"
    yield Figure("The driver's CPU time for a report", 1000 * report, detail, "{:.1f} ms")
    detail = "Besides its reports, under `random`"
    yield Figure("The driver's CPU time for a trial", 1000 * trial, detail, "{:.1f} ms")


def _costs(many, longer):
    early, late = (_per_trial(many, at - LONG // 20, at)[0] for at in (LONG // 10, LONG))
    short = _per_trial(many, LONG // 10, LONG)[1]
    report = (_per_trial(longer, 20, 100)[1] - short) / (EPOCHS - 1)
    return Costs(early, late, many[LONG // 10 - 1][2], many[-1][2], report, short - report)


def _per_trial(marks, first, last):
    """The seconds on the clock, and of the driver's CPU, for each trial between these two."""
    before, after = marks[first - 1], marks[last - 1]
    return [(after[column] - before[column]) / (last - first) for column in (0, 1)]

"""What it costs the driver to choose a trial."""

import random
import time
from itertools import product
from statistics import mean, median

from benchmarks.figures import Figure
from benchmarks.workloads import invented_trials, load, trivial
from tune_constraints.sweep._search import Search

DRAWS = 10


def run(setup):
    for known, goal in product((50, 500, 5000), ("winner", "axes")):
        runs = [_draws(known, goal) for _ in range(setup.repeats)]
        yield Figure(
            f"The driver's CPU time for a draw after {known:,} trials, with `goal: {goal}`",
            1000 * median(map(max, runs)),
            f"The slowest of {DRAWS}, which fits the kernel. Their mean: "
            f"{1000 * median(map(mean, runs)):.0f} ms",
            "{:,.0f} ms",
            at_most=1000 if known == 500 else None,
        )


def _draws(known, goal):
    import sklearn.gaussian_process  # noqa: F401 (a sweep pays for the import once)

    plan, loaded = load(trivial(known, 8) | {"search": {"trials": known + 200, "goal": goal}})
    search = Search(plan.spec, loaded.space, invented_trials(loaded.space, known, random.Random(0)))
    seconds = []
    while len(seconds) < DRAWS:
        started = time.process_time()
        if search.propose()["loss"] != "none":
            seconds.append(time.process_time() - started)
    return seconds

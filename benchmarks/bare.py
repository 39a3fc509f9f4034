"""Trials in plain processes, one to a core, with no Ray, no ledger and no checkpoints."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import torch

from benchmarks.workloads import CORES, load
from tune_constraints.trial._run import TrialRun

_loaded = {}


@contextmanager
def processes(spec, count=CORES):
    """A pool whose processes have all loaded the sweep `spec`, and trained once."""
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(count)
    with ProcessPoolExecutor(count, context, _start, (spec, ready)) as pool:
        list(pool.map(time.sleep, [0] * count))
        yield pool


def _start(spec, ready):
    torch.set_num_threads(1)
    _loaded["plan"], _loaded["loaded"] = load(spec)
    trial({"loss": "none"}).step()
    ready.wait()


def sweep():
    """In a process of the pool: the plan, and what it loaded."""
    return _loaded["plan"], _loaded["loaded"]


def trial(params):
    plan, loaded = sweep()
    return TrialRun(plan.recipe, loaded.data, params, plan.spec.search.seed, device="cpu")


def train(params, epochs):
    """Each epoch's report, with the `time` at which it ended."""
    run, reports = trial(params), []
    while len(reports) < epochs and not (reports and "status" in reports[-1]):
        reports.append(run.step() | {"time": time.monotonic()})
    return reports

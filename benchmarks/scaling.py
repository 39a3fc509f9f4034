"""Time and memory at ten times the data: 5,000 of SNLI's training pairs, and 50,000."""

import os
import tempfile
import time
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.figures import Figure, in_turns
from benchmarks.workloads import answer, load
from tune_constraints.trial._run import TrialRun

ENCODER = "google/bert_uncased_L-2_H-128_A-2"  # Small enough to encode the larger set repeatedly.
SIZES = {"train": 5000, "validation": 980, "test": 980}
PARAMS = {"loss": "binary", "exploration": "sampling", "samples": 10, "integration": "proj_both"}


def run(setup):
    with patch.dict(os.environ):
        sides = {times: lambda times=times: _stages(setup, times) for times in (1, 10)}
        sides[1]()  # The first use imports transformers.
        found = in_turns(sides, setup.repeats)
        for stage in found[1][0]:
            small, large = (median(run[stage] for run in found[times]) for times in (1, 10))
            yield Figure(
                f"Ten times the data: time for {stage}",
                large / small,
                f"{large:.2f} s against {small:.2f} s",
                "{:.1f}x",
                at_most=11,
            )
    for trials in 1, 4:
        small, large = (answer("held_memory", size, trials, setup.scratch) for size in (64, 640))
        yield Figure(
            f"Copies of the features on a node with {trials} running",
            (large["mib"] - small["mib"]) / (640 - 64),
            f"All processes hold {large['mib']:,.0f} MiB with 640 MiB of features, and "
            f"{small['mib']:,.0f} MiB with 64",
            "{:.2f}",
        )


def _stages(setup, times):
    spec = setup.snli()
    spec["task"]["encoder"] = ENCODER
    for name, size in SIZES.items():
        spec["task"]["data"][name]["limit"] = size * times
    os.environ["TUNE_CONSTRAINTS_CACHE"] = tempfile.mkdtemp(dir=setup.scratch)
    marks = [time.perf_counter()]
    for _ in range(2):
        plan, loaded = load(spec)
        marks.append(time.perf_counter())
    assert len(loaded.data.splits["train"]) == SIZES["train"] * times
    threads, trial = torch.get_num_threads(), TrialRun(plan.recipe, loaded.data, PARAMS, seed=0)
    torch.set_num_threads(1)
    for _ in range(plan.spec.train.epochs):
        trial.advance()
    torch.set_num_threads(threads)
    marks.append(time.perf_counter())
    stages = "reading and encoding", "loading from the cache", "a trial"
    return {stage: marks[at + 1] - marks[at] for at, stage in enumerate(stages)}

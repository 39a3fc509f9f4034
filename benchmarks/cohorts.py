"""Trials in cohorts against the same trials alone: a step, and a whole grid."""

import math
import tempfile
import time
from functools import partial
from statistics import median

import torch
from torch.nn.functional import linear
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.figures import Figure, in_turns, medians, timed
from benchmarks.workloads import COMMAND, call, load, write
from tune_constraints import load_results
from tune_constraints.training import Cohort

STEPS = 20
SIZES = {"cpu": (2, 4, 16), "cuda": (1, 2, 4, 16, 64, 256)}
WIDTH_OF_A_LARGE_MATRIX = {"cpu": 1024, "cuda": 8192}
CELL = {"loss": "binary", "exploration": "sampling", "samples": 10}
GRID = {
    "search": {"algorithm": "grid", "per_cell": 16},
    "train": {"epochs": 3, "batch_size": 64},
}


def run(setup):
    torch.set_num_threads(1)
    plan, loaded = load(setup.snli(), f"train.steps_per_epoch={STEPS}")
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        yield from steps(plan, loaded.data, device)
    yield from whole_grid(setup)


def steps(plan, data, device, repeats=7):
    """`plan` must set `train.steps_per_epoch`."""
    width, count = WIDTH_OF_A_LARGE_MATRIX[device], plan.spec.train.steps_per_epoch
    matrix = torch.randn(width, width, device=device)
    for integration in ("static", "proj_both"):
        params = CELL | {"integration": integration}
        new_trainer = partial(plan.recipe.trainer, data, params, 0, device)
        alone = new_trainer()
        with FlopCounterMode(display=False) as counter:
            alone.train_epoch()
        sides = {"alone": timed(alone.train_epoch)}
        for size in SIZES[device]:
            sides[size] = timed(Cohort([new_trainer() for _ in range(size)]).train_epoch)
        sides["products"] = timed(lambda: (matrix @ matrix)[0, 0].item(), calls=3)
        if device == "cpu" and torch.backends.mkldnn.is_available():
            sides["onednn"] = timed(partial(linear, matrix.to_mkldnn(), matrix), calls=3)
        seconds = medians(sides, repeats)
        rate = 2 * len(matrix) ** 3 / min(seconds["products"], seconds.get("onednn", math.inf))
        least = counter.get_total_flops() / rate
        for size in SIZES[device]:
            each = seconds[size] / size
            yield Figure(
                f"Step of NLI, {integration}, {device}: speed of a trial in a cohort of {size}",
                seconds["alone"] / each,
                f"{1000 * each / count:.2f} ms against {1000 * seconds['alone'] / count:.2f} ms; "
                f"{least / each:.1%} against {least / seconds['alone']:.1%} of the rate of a large "
                f"matrix product, {rate / 1e9:.0f} GFLOP/s",
            )


def whole_grid(setup):
    """The 15 cells with 10 draws, and the baseline. The other cells have the same arithmetic."""
    spec = setup.snli(**GRID)
    spec["space"] |= {"exploration": "sampling", "samples": 10}
    file, results = write(spec, setup.scratch / "grid.yaml"), {}

    def side(cohort):
        out, started = tempfile.mkdtemp(dir=setup.scratch), time.perf_counter()
        call(*COMMAND, "run", file, "--out", out, "--set", f"resources.cohort={cohort}")
        seconds = time.perf_counter() - started
        results[cohort] = load_results(out).set_index("config")
        return seconds

    found = in_turns({"auto": lambda: side("auto"), 1: lambda: side(1)}, setup.repeats)
    together, alone = median(found["auto"]), median(found[1])
    yield Figure(
        f"SNLI grid of {len(results[1])} trials, from command to end: speed with cohorts",
        alone / together,
        f"{together:.0f} s against {alone:.0f} s",
        at_least=2.5,
    )
    for metric in ("performance", "violation"):
        gaps = (results["auto"][metric] - results[1][metric]).abs()
        detail = f"{(gaps == 0).mean():.0%} are equal; the mean is {gaps.mean():.5f}"
        measure = f"The same grid: the largest difference in a trial's validation {metric}"
        yield Figure(measure, gaps.max(), detail, "{:.4f}")

"""Trials in cohorts against the same trials alone: a step, a grid, and the sweep's own cost."""

import json
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from statistics import median

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.figures import Figure, in_turns, medians, timed
from benchmarks.workloads import COMMAND, call, load, trivial, write
from tune_constraints import load_results
from tune_constraints.training import Cohort, iterate_batches

STEPS = 20
SIZES = {"cpu": (2, 4, 16), "cuda": (4, 16, 64, 256)}
WIDTH_OF_A_LARGE_MATRIX = {"cpu": 1024, "cuda": 8192}
CELL = {"loss": "binary", "exploration": "sampling", "samples": 10}
GRID = {
    "search": {"algorithm": "grid", "per_cell": 16},
    "train": {"epochs": 3, "batch_size": 64},
}
TRIVIAL_TRIALS, TRIVIAL_EPOCHS = 1000, 8


def run(setup):
    torch.set_num_threads(1)
    yield from own_cost(setup)
    plan, loaded = load(setup.snli(), f"train.steps_per_epoch={STEPS}")
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        yield from steps(plan, loaded.data, device)
        yield from against_modelbatch(plan, loaded.data, device)
    yield from whole_grid(setup)


def epochs_of(trainers, device):
    """A function that times an epoch of the cohort, once its graph has been made."""
    cohort = Cohort(trainers, device)
    cohort.train_epoch()
    return timed(cohort.train_epoch)


def steps(plan, data, device, repeats=7):
    """`plan` must set `train.steps_per_epoch`."""
    width, count = WIDTH_OF_A_LARGE_MATRIX[device], plan.spec.train.steps_per_epoch
    matrix = torch.randn(width, width, device=device)
    for integration in ("static", "proj_both"):
        params = CELL | {"integration": integration}
        new_trainer = partial(plan.recipe.trainer, data, params, 0, "cpu")
        with FlopCounterMode(display=False) as counter:
            new_trainer().train_epoch()
        sides = {
            n: epochs_of([new_trainer() for _ in range(n)], device) for n in (1, *SIZES[device])
        }
        sides["products"] = timed(lambda: (matrix @ matrix)[0, 0].item(), calls=3)
        seconds = medians(sides, repeats)
        rate = 2 * len(matrix) ** 3 / seconds["products"]
        least = counter.get_total_flops() / rate
        for size in SIZES[device]:
            each = seconds[size] / size
            yield Figure(
                f"Step of NLI, {integration}, {device}: speed of a trial in a cohort of {size}",
                seconds[1] / each,
                f"{1000 * each / count:.3f} ms against {1000 * seconds[1] / count:.3f} ms; "
                f"{least / each:.1%} against {least / seconds[1]:.1%} of the rate of a large "
                f"matrix product, {rate / 1e9:.0f} GFLOP/s",
            )


class OnThePair(nn.Module):
    """An NLI head as `modelbatch` takes a model: from one input to the labelled pair's logits."""

    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, vectors):
        return self.head(vectors, ((0, 1),))[0]


def against_modelbatch(plan, data, device, repeats=5):
    """It knows no constraints, so both sides train the baseline, each head at a rate of its own."""
    if find_spec("modelbatch") is None:
        print("modelbatch is not installed, so it is left out.", flush=True)
        return
    from modelbatch import ModelBatch, OptimizerFactory

    size, count = SIZES[device][-1], plan.spec.train.steps_per_epoch
    configs = [{"lr": 1e-3 * (1 + at / size)} for at in range(size)]
    ours = [plan.recipe.trainer(data, {"loss": "none"} | each, 0, "cpu") for each in configs]
    heads = ModelBatch([OnThePair(plan.task.model(data.info)).to(device) for _ in configs])
    optimizer = OptimizerFactory(torch.optim.AdamW, {"fused": True}).create_optimizer(
        heads, configs
    )
    split, batch_size = data.splits["train"], plan.spec.train.batch_size
    batches = list(iterate_batches(plan.task, split, batch_size, shared=data.shared, device=device))

    def theirs():
        for step in range(count):
            batch = batches[step % len(batches)]
            optimizer.zero_grad()
            loss = heads.compute_loss(heads(batch["x"]), batch["y"], nn.functional.cross_entropy)
            loss.backward()
            optimizer.step()
        loss.item()

    theirs()
    seconds = medians({"ours": epochs_of(ours, device), "theirs": timed(theirs)}, repeats)
    each = {side: 1e6 * own / (size * count) for side, own in seconds.items()}
    yield Figure(
        f"Step of {size} NLI baselines, {device}: speed against modelbatch",
        seconds["theirs"] / seconds["ours"],
        f"{each['ours']:.0f} against {each['theirs']:.0f} microseconds for each trial",
    )


def own_cost(setup):
    """From the first line of the ledger to the end of the run, less the workers' start."""
    spec = trivial(TRIVIAL_TRIALS, TRIVIAL_EPOCHS)
    spec["space"] |= {"loss": ["soft", "binary"], "exploration": "sampling", "samples": 2}
    spec["search"] = {"algorithm": "grid", "per_cell": TRIVIAL_TRIALS // 10}
    file = write(spec, setup.scratch / "trivial.yaml")
    runs = [
        json.loads(
            call(
                COMMAND[0],
                "-m",
                "benchmarks.trivial_grid",
                file,
                tempfile.mkdtemp(dir=setup.scratch),
            )
        )
        for _ in range(setup.repeats)
    ]
    assert {each["epochs"] for each in runs} == {TRIVIAL_TRIALS * TRIVIAL_EPOCHS}
    seconds = median(each["seconds"] for each in runs)
    yield Figure(
        f"A trivial grid of {TRIVIAL_TRIALS:,} trials: time for each trial's epoch, after start-up",
        1000 * seconds / (TRIVIAL_TRIALS * TRIVIAL_EPOCHS),
        f"{seconds:.1f} s for {TRIVIAL_EPOCHS} epochs of each",
        "{:.2f} ms",
        at_most=1,
    )


def sweep_seconds(file, scratch, *settings):
    """The time from the command to its end, and the sweep's folder."""
    out, started = tempfile.mkdtemp(dir=scratch), time.perf_counter()
    call(*COMMAND, "run", file, "--out", out, *(f"--set={setting}" for setting in settings))
    return time.perf_counter() - started, out


def whole_grid(setup):
    """The 15 cells with 10 draws, and the baseline. The other cells have the same arithmetic."""
    spec = setup.snli(**GRID)
    spec["space"] |= {"exploration": "sampling", "samples": 10}
    file, results = write(spec, setup.scratch / "grid.yaml"), {}

    def side(cohort):
        seconds, out = sweep_seconds(file, setup.scratch, f"resources.cohort={cohort}")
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

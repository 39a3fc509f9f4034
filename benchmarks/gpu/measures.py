"""The GPU benchmarks. Run as a program with a device, it prints their figures as a table."""

import copy
import os
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks import cohorts, packing, step
from benchmarks.figures import HEADER, Figure, medians, timed
from benchmarks.gpu.invented import FULL, TINY, Invented
from tune_constraints.core import LoadContext, TrainOptions
from tune_constraints.models import Encoder
from tune_constraints.training import Trainer, _batches

PARAMS = {"loss": "binary", "exploration": "sampling", "samples": 10, "integration": "static"}


def features(name, plan, data, device, size):
    """An epoch with its features on the device, prefetched, and copied from unpinned memory."""
    on_host = copy.copy(plan.task)
    on_host.gpu_tables = ()

    def epoch(task):
        algorithm = plan.recipe.algorithm(PARAMS)
        trainer = Trainer(task, data, algorithm, plan.spec.train, device=device)
        trainer.train_epoch()
        return timed(trainer.train_epoch)

    def unpinned(batch, device):
        return {key: value.to(device, non_blocking=True) for key, value in batch.items()}

    sides = {"kept on the device": epoch(plan.task), "prefetched": epoch(on_host)}
    sides["unpinned"] = patch.object(_batches, "prefetch", unpinned)(epoch(on_host))
    seconds = medians(sides, size.repeats)
    plain = seconds.pop("unpinned")
    for side, ours in seconds.items():
        yield Figure(
            f"{name}, features {side}: speed against a copy from unpinned memory",
            plain / ours,
            f"{1000 * ours:.0f} ms an epoch against {1000 * plain:.0f} ms",
        )


def evaluation(invented, device):
    plan, loaded = invented.nli(finetune=True)

    def side(precision):
        options = TrainOptions.parse({"precision": precision})
        trainer = Trainer(plan.task, loaded.data, options=options, device=device)
        trainer.evaluate()
        return timed(trainer.evaluate)

    seconds = medians({each: side(each) for each in ("bfloat16", "float32")}, 3)
    yield Figure(
        "Evaluating a fine-tuned encoder in bfloat16: speed against float32",
        seconds["float32"] / seconds["bfloat16"],
        f"{seconds['bfloat16']:.2f} s against {seconds['float32']:.2f} s",
    )


def encoding(invented):
    texts = [" ".join(invented.sentence()) for _ in range(8 * invented.size.examples)]
    seconds = timed(lambda: Encoder(invented.encoder).encode(texts, LoadContext()))()
    yield Figure(
        "Encoding, with loading the model and writing the cache: texts a second",
        len(texts) / seconds,
        f"{len(texts):,} texts of 20 words in {seconds:.1f} s",
        form="{:,.0f}",
    )


def measures(folder, device, size):
    """Each benchmark's figures, not yet measured, with the longest benchmarks last."""
    invented = Invented(folder, size)
    workloads = invented.workloads()
    for name in ("NLI", "SRL"):
        plan, loaded = workloads[name]
        yield features(name, plan, loaded.data, device, size)
    yield evaluation(invented, device)
    yield encoding(invented)
    plan, loaded = workloads["NLI"]
    yield packing.bare_processes(plan.recipe, loaded.data, PARAMS, device, size.seconds)
    plan, loaded = invented.nli(f"train.steps_per_epoch={size.steps}", pairing="siamese")
    yield cohorts.steps(plan, loaded.data, device, size.repeats)
    for name, (plan, loaded) in workloads.items():
        yield step.compare(name, plan, loaded.data, device, size.steps, size.repeats)


def main(device):
    """A benchmark that fails does not cost the figures of the others."""
    torch.set_num_threads(1)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNE_CONSTRAINTS_CACHE"] = folder
        print(HEADER, flush=True)
        for figures in measures(Path(folder), device, TINY if device == "cpu" else FULL):
            try:
                for figure in figures:
                    print(figure.row(), flush=True)
            except Exception:
                failures += 1
                traceback.print_exc()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))

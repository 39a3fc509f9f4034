"""Whole sweeps through Ray, from the command to the end. It prints their figures as a table.

    python -m benchmarks.gpu.sweeps DEVICE [SPEC ...]

Without sweep files it invents one with the shapes of the SNLI sweep, and also runs its grid.
"""

import os
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.cohorts import sweep_seconds
from benchmarks.figures import HEADER, Figure
from benchmarks.gpu.invented import Invented, Size
from benchmarks.workloads import COMMAND, ROOT, call, write
from tune_constraints import load_results

LIKE_MINILM = Size(width=384, layers=1, examples=8000, steps=0, repeats=1, seconds=0)
TINY = LIKE_MINILM._replace(width=64, examples=16)


def invented_snli(folder, size):
    invented = Invented(folder, size)
    spec = yaml.safe_load((ROOT / "analysis" / "reference" / "snli-search.yaml").read_text())
    data = invented.pairs()
    held_out = {"path": data["validation"], "limit": size.examples * 3 // 8}
    spec["task"] |= {"encoder": invented.encoder}
    spec["task"]["data"] = {"train": data["train"], "validation": held_out, "test": held_out}
    spec["search"]["algorithm"] = "optuna"
    return write(spec, folder / "snli.yaml")


def search(file, scratch):
    call(*COMMAND, "prepare", file)
    (default, out), (on_cpus, _) = (
        sweep_seconds(file, scratch, *s) for s in ([], ["resources.gpus=0"])
    )
    device = load_results(out)["device"].mode()[0]
    detail = f"{default:.0f} s, on {device}, against {on_cpus:.0f} s"
    return Figure(
        f"{file.name}: time by default against the CPUs'", default / on_cpus, detail, at_most=1
    )


def grid(file, scratch, per_cell):
    settings = f"search={{algorithm: grid, per_cell: {per_cell}}}", "scheduler.name=none"
    seconds, out = sweep_seconds(file, scratch, *settings)
    results = load_results(out)
    detail = f"On {results['device'].mode()[0]}"
    return Figure(f"The grid of {len(results):,} trials", seconds, detail, "{:.0f} s", at_most=45)


def main(device, *files):
    print(HEADER, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if not files:
            os.environ["TUNE_CONSTRAINTS_CACHE"] = scratch
            file = invented_snli(Path(scratch), TINY if device == "cpu" else LIKE_MINILM)
            print(search(file, scratch).row(), flush=True)
            print(grid(file, scratch, 1 if device == "cpu" else 16).row(), flush=True)
        for file in files:
            print(search(Path(file).absolute(), scratch).row(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

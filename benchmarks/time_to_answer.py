"""From the command to a model near the best, against the script that a user writes today.

The SNLI sweep's best cell is in `REFERENCE`. `python -m benchmarks.time_to_answer` finds it again,
by a long search on a seed of its own, whose best five are then trained on five fresh seeds.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, in_turns
from benchmarks.reference_table import FOLDER
from benchmarks.search import NEAR_BEST
from benchmarks.watching import watch
from benchmarks.workloads import COMMAND, DATA, Setup, answer, call, load, write
from tune_constraints import load_results
from tune_constraints.core._columns import CELL
from tune_constraints.core._ranking import score_of

REFERENCE = FOLDER / "snli-best.csv"
SEEDS = range(5)
GIVE_UP = 180  # Seconds, after which a search counts as having failed.
UNLIMITED = 10_000


def run(setup):
    goal = pd.read_csv(REFERENCE).groupby("config")["score"].mean().max() - NEAR_BEST
    plan, loaded = load(setup.snli())
    features = _save(loaded.data, setup.scratch / "snli.npz")
    seeds = {"ours": iter(SEEDS), "stock": iter(SEEDS)}

    def ours():
        spec = setup.snli(search={"trials": UNLIMITED, "seed": next(seeds["ours"])})
        file, started, epochs = write(spec, setup.scratch / "snli.yaml"), time.monotonic(), 0
        with watch(file, tempfile.mkdtemp(dir=setup.scratch)) as events:
            for event in events:
                seconds, epochs = time.monotonic() - started, epochs + ("epoch" in event)
                completed = event.get("status") == "completed"
                if completed and score_of(event["metrics"], plan.spec.objective) >= goal:
                    return seconds, epochs
                if seconds > GIVE_UP:
                    return math.inf, epochs
        raise RuntimeError("the search ended before its goal")

    def stock():
        out, started = tempfile.mkdtemp(dir=setup.scratch), time.time()
        found = answer("stock_sweep", features, out, next(seeds["stock"]), goal, started + GIVE_UP)
        return found.get("reached", math.inf) - started, found["epochs"]

    found = in_turns({"ours": ours, "stock": stock}, len(SEEDS))
    own, peer = (median(seconds for seconds, _ in found[side]) for side in ("ours", "stock"))
    yield Figure(
        f"SNLI sweep, from the command to a model with H1 {goal:.4f}: speed against a stock script",
        min(peer, GIVE_UP) / own,
        f"{own:.0f} s against {peer:.0f} s. Ours: {_told(found['ours'])}. "
        f"Stock: {_told(found['stock'])}",
        "{:.1f}x",
        at_least=3,
        cut_short=peer > GIVE_UP,
    )


def _told(runs):
    return ", ".join(f"{seconds:.0f} s ({epochs} epochs)" for seconds, epochs in runs)


def _save(data, path):
    arrays = {"features": data.shared["features"]}
    for name, prefix in ("train", ""), ("validation", "validation_"):
        split = data.splits[name].arrays
        arrays |= {f"{prefix}pairs": split["pairs"], f"{prefix}labels": split["y"]}
    np.savez(path, **arrays)
    return path


def build_reference(setup):
    spec = setup.snli(search={"trials": 120, "seed": 100}, confirm={"top": 5, "seeds": 5})
    out = setup.scratch / "reference"
    call(*COMMAND, "run", write(spec, setup.scratch / "snli.yaml"), "--out", out)
    confirmed = load_results(out).query("stage == 'confirm'")
    columns = ["config", *CELL, "weight", "dual_lr", "lr", "seed", "score"]
    confirmed.filter(columns).to_csv(REFERENCE, index=False, float_format="%.6g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.time_to_answer", description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the corpora")
    with tempfile.TemporaryDirectory() as scratch:
        build_reference(Setup(parser.parse_args().data.absolute(), Path(scratch), 1))

"""A `random` sweep of the trivial task, by us or by stock Tune. It prints one line of JSON.

For each trial's end, that has the clock, the driver's own CPU seconds and its resident MiB.

    python -m benchmarks.trivial_sweep {ours,stock} TRIALS EPOCHS FOLDER
"""

import argparse
import json
import time

import psutil
from ray import tune

from benchmarks.stock_ray import stock_ray
from benchmarks.workloads import load, trivial
from tune_constraints import run_sweep
from tune_constraints.trial._run import TrialRun


class Stopwatch(tune.Callback):
    def __init__(self):
        self.marks = []

    def on_trial_complete(self, iteration, trials, trial, **info):
        memory = psutil.Process().memory_info().rss / 2**20
        self.marks.append((time.perf_counter(), time.process_time(), memory))


def ours(spec, folder, watch):
    assert set(run_sweep(spec, out=folder, callbacks=[watch])["status"]) == {"completed"}


def stock(spec, folder, watch):
    """The same training, in a function that Tune runs with its defaults and actor reuse."""
    plan, loaded = load(spec)

    def train(config, recipe, data):
        params = config["cell"] | {"lr": config["lr"], "weight": config["weight"]}
        run = TrialRun(recipe, data, params, seed=0)
        for _ in range(recipe.spec.train.epochs):
            tune.report(run.advance()["metrics"])

    cells = [cell.params() for cell in loaded.space.cells if not cell.is_baseline]
    space = {"lr": tune.loguniform(1e-3, 1), "weight": tune.loguniform(0.1, 10)}
    with stock_ray():
        results = tune.Tuner(
            tune.with_parameters(train, recipe=plan.recipe, data=loaded.data),
            param_space=space | {"cell": tune.choice(cells)},
            tune_config=tune.TuneConfig(num_samples=plan.spec.search.trials, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, callbacks=[watch], verbose=0),
        ).fit()
    assert not results.errors, results.errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["ours", "stock"])
    parser.add_argument("trials", type=int)
    parser.add_argument("epochs", type=int)
    parser.add_argument("folder")
    given, watch = parser.parse_args(), Stopwatch()
    side = ours if given.side == "ours" else stock
    side(trivial(given.trials, given.epochs), given.folder, watch)
    assert len(watch.marks) == given.trials
    print(json.dumps({"marks": watch.marks}))


if __name__ == "__main__":
    main()

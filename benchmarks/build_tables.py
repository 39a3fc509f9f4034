"""Build the reference tables: python -m benchmarks.build_tables [--data DIR] NAME...

Every cell is trained in full on a lattice of its ranges, and its best point again on fresh seeds.
A table takes 15 to 35 minutes on one core. After a stop, the same command goes on.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import pandas as pd
import torch

from benchmarks.reference_table import FOLDER, SEARCH_SEED
from benchmarks.searchers import final_score
from benchmarks.workloads import DATA, load
from tune_constraints.core._spec_file import read_spec
from tune_constraints.trial._run import TrialRun

FRESH_SEEDS = 1, 2, 3
POINTS = {"snli": (3, 5), "ste": (2, 4), "snips": (3, 4), "clinc": (3, 5)}
"""How many learning rates, and how many values of the cell's lambda or `dual_lr`."""

FIGURES = "performance", "violation", "collapsed"


def lattice(domains, rates, strengths):
    """The middles of equal parts of each range."""
    counts = {key: rates if key == "lr" else strengths for key in domains}
    values = [[domains[key].at((i + 0.5) / n) for i in range(n)] for key, n in counts.items()]
    return [dict(zip(domains, point, strict=True)) for point in product(*values)]


def build(name, data):
    progress = FOLDER / f"{name}.jsonl"
    lines = map(json.loads, progress.read_text().splitlines()) if progress.exists() else ()
    done = {json.dumps([line["params"], line["seed"]], sort_keys=True): line for line in lines}
    plan, loaded = load(_with_data(name, data))
    rows = []

    def train(params, seed):
        key = json.dumps([params, seed], sort_keys=True)
        if key not in done:
            run, reports = TrialRun(plan.recipe, loaded.data, params, seed, device="cpu"), []
            while not reports or "status" not in reports[-1]:
                reports.append(run.step())
            done[key] = {"params": params, "seed": seed, "reports": reports}
            with progress.open("a") as file:
                file.write(json.dumps(done[key]) + "\n")
        rows.extend(rows_of(done[key]))
        return final_score(done[key]["reports"][-1], plan.spec)

    for cell, domains in loaded.space.domains.items():
        points = [cell.params() | point for point in lattice(domains, *POINTS[name])]
        best = max(points, key=lambda params: train(params, SEARCH_SEED))
        for seed in FRESH_SEEDS:
            train(best, seed)
    save(name, rows)
    progress.unlink()


def rows_of(trial):
    """A row for each epoch. The one in which a trial diverged has no figures."""
    for epoch, report in enumerate(trial["reports"], 1):
        figures = {name: report.get("metrics", {}).get(name) for name in FIGURES}
        yield trial["params"] | {"seed": trial["seed"], "epoch": epoch} | figures


def save(name, rows):
    table = pd.DataFrame(rows).astype({"samples": "Int64"})
    table = table.round({"performance": 5, "violation": 5})
    table.to_csv(FOLDER / f"{name}.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})


def _with_data(name, data):
    spec = read_spec(FOLDER / f"{name}.yaml").spec.model_dump(mode="json")
    for source in spec["task"].get("data", {}).values():
        source["path"] = str(data.absolute() / Path(source["path"]).relative_to("data"))
    for rule in spec["task"].get("rules", ()):
        if isinstance(rule, dict) and "hierarchy" in rule:
            rule["hierarchy"] = str(data.absolute() / Path(rule["hierarchy"]).relative_to("data"))
    return spec


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.build_tables", description=__doc__)
    parser.add_argument("names", nargs="+", choices=POINTS, metavar="NAME")
    parser.add_argument("--data", type=Path, default=DATA, help="the corpora")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for each in given.names:
        build(each, given.data)

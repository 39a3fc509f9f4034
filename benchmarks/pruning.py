"""What pruning costs: full learning curves, replayed through the scheduler in random orders."""

import random
from collections import Counter
from itertools import repeat

from benchmarks import bare
from benchmarks.figures import Figure
from benchmarks.searchers import final_score
from benchmarks.workloads import at_random, load
from tune_constraints.core._records import TrialRecord, digest
from tune_constraints.sweep._pruning import Pruner

CONFIGURATIONS, ORDERS, TOP = 120, 200, 5
SETTINGS = (1, 2), (1, 3), (1, 4), (2, 2), (2, 3), (2, 4), (4, 2)


def run(setup):
    workload = setup.snli()
    plan, loaded = load(workload)
    configurations = at_random(loaded.space, CONFIGURATIONS, random.Random(0))
    with bare.processes(workload) as pool:
        curves = list(pool.map(bare.train, configurations, repeat(plan.spec.train.epochs)))
    yield from figures(plan.spec, configurations, curves)


def figures(spec, configurations, curves):
    finals = [final_score(curve[-1], spec) for curve in curves]
    ranking = sorted(range(len(curves)), key=lambda at: -finals[at])
    by_integration = {}
    for at in ranking:
        by_integration.setdefault(configurations[at]["integration"], []).append(at)
    default = spec.scheduler.grace_epochs, spec.scheduler.reduction_factor
    for grace, factor in dict.fromkeys([default, *SETTINGS]):
        update = {"grace_epochs": grace, "reduction_factor": factor}
        variant = spec.model_copy(update={"scheduler": spec.scheduler.model_copy(update=update)})
        stopped, epochs = replay(variant, configurations, curves)

        def share(trials, stopped=stopped):
            return sum(stopped[at] for at in trials) / len(trials) / ORDERS

        leaders = [
            f"{name} ({len(among)}) {share(among):.0%}"
            for name, trials in sorted(by_integration.items())
            if (among := [at for at in trials if at in ranking[:TOP]])
        ]
        own = [f"{name} {share(ats[:TOP]):.0%}" for name, ats in sorted(by_integration.items())]
        measure = f"Top five stopped, grace {grace} and factor {factor:g}"
        if (grace, factor) == default:
            measure += " (the defaults)"
        yield Figure(
            measure,
            share(ranking[:TOP]),
            f"{', '.join(leaders)}. Each integration's own five: {', '.join(own)}. "
            f"Epochs trained: {epochs / sum(map(len, curves)):.0%}",
            "{:.0%}",
        )


def replay(spec, configurations, curves):
    """In how many of the orders each trial is stopped, and the mean epochs of an order."""
    stopped, epochs, generator = Counter(), 0, random.Random(0)
    for _ in range(ORDERS):
        pruner = Pruner(spec)
        for at in generator.sample(range(len(curves)), len(curves)):
            record = TrialRecord(str(at), digest(at), configurations[at], spec.search.seed)
            for report in curves[at]:
                epochs += 1
                if "metrics" in report:
                    record.history.append(report["metrics"])
                    if pruner.should_stop(record, record.epochs, report["metrics"]):
                        stopped[at] += 1
                        record.status = "pruned"
                        break
                record.status = report.get("status", "unfinished")
    return stopped, epochs / ORDERS

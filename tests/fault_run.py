"""Kill a sweep's driver at seeded random moments, and check that nothing is lost or repeated.

    python -m tests.fault_run --kills 20 --seed 0

Most kills come while trials run, a random time after the ledger has grown; one in five comes at a
random moment of start-up. The signal is SIGKILL, SIGTERM or SIGINT, to the driver or its group.
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.sweeps import (
    command,
    kept_checkpoints,
    plan_and_load,
    results_of,
    run_alone,
    start,
    toy_spec,
    trials,
    wait_until,
    write_spec,
)
from tune_constraints import load_results

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT)
WORKERS = 2


def fault_run(folder, kills, seed):
    chance, count = random.Random(seed), 8 + 6 * kills
    spec = toy_spec(
        {"pause": 0.1, "scratch": str(folder)}, search={"trials": count, "concurrency": WORKERS}
    )
    path, out = write_spec(folder, spec), folder / "out"
    ledger, kept, mid_trial = out / "ledger.jsonl", b"", 0
    for kill in range(kills):
        number = SIGNALS[kill % len(SIGNALS)]
        epochs = sum(record.epochs for record in trials(out))
        with start("run", path, "--out", out) as process:
            if kill % 5 == 4:
                time.sleep(chance.uniform(1, 6))
            else:
                wait_until(lambda: sum(r.epochs for r in trials(out)) > epochs, process)  # noqa: B023
                time.sleep(chance.uniform(0, 0.7))
            _strike(process, number, whole_group=chance.random() < 0.5)
        assert ledger.read_bytes().startswith(kept), "a recorded line changed"
        kept = ledger.read_bytes().rpartition(b"\n")[0]
        mid_trial += sum(record.epochs > 0 and not record.finished for record in trials(out))
    command("run", path, "--out", out)
    assert ledger.read_bytes().startswith(kept)

    records, results = trials(out), load_results(out)
    assert len(results) == results["trial"].nunique() == results["config"].nunique() == count
    assert set(results["status"]) == {"completed", "pruned"}
    events = map(json.loads, ledger.read_text().splitlines())
    reports = Counter((event["trial"], event["epoch"]) for event in events if "epoch" in event)
    assert set(reports.values()) == {1}, "an epoch was recorded twice"
    # Workers leave a line for each evaluation. Only epochs under way at a kill may run twice.
    evaluations = len((folder / "evaluations").read_text().splitlines())
    completed = [record for record in records if record.status == "completed"]
    needed = len(reports) + 3 * len(completed)  # On test data, and on both splits enforced.
    assert needed <= evaluations <= needed + 4 * WORKERS * kills
    plan, loaded = plan_and_load(toy_spec())
    for record in records:
        assert results_of(record) == results_of(run_alone(plan, loaded.data, record)), record.trial
    assert {path.name for path in (out / "checkpoints").iterdir()} == set(kept_checkpoints(records))
    return {
        "kills": kills,
        "trials": count,
        "epochs": len(reports),
        "resumed mid-trial": mid_trial,
        "evaluations done twice": evaluations - needed,
    }


def _strike(process, number, whole_group):
    assert process.poll() is None, "the sweep ended before the kill"
    family = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if whole_group else os.kill)(process.pid, number)
    try:
        status = process.wait(60)
    finally:
        for member in family:  # After a SIGKILL, Ray's agents would linger for a minute.
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.kill()
    # Before its handlers are in place, SIGTERM ends the driver directly.
    assert status in (130, -number), (number, status, process.stderr.read())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(fault_run(Path(scratch), arguments.kills, arguments.seed))

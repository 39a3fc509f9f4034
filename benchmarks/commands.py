"""How soon the commands that only read can answer, against importing pandas."""

import random
import re
import resource
import subprocess
import sys

from benchmarks.figures import Figure, medians, timed
from benchmarks.workloads import COMMAND, call, invented_trials, load, trivial, write
from tune_constraints.store._folder import SweepFolder
from tune_constraints.trial.changes._manifests import new_manifest

TRIALS = 10_000
ABLATED = {"train.batch_size": [4, 6, 8, 12, 16], "train.epochs": [2, 3, 4, 5]}


def run(setup):
    folder = _write_sweep(setup.scratch / "large")
    commands = {"--help": ["--help"], "top": ["top", folder]}
    sides = {name: timed(lambda a=given: call(*COMMAND, *a)) for name, given in commands.items()}
    seconds = medians(
        sides | {"pandas": timed(lambda: call(sys.executable, "-c", "import pandas"))}, 11
    )
    for arguments in commands.values():
        assert not _imported(arguments) & {"torch", "ray"}
    detail = "{:.2f} s against {:.2f} s, with neither torch nor Ray"
    yield Figure(
        "`--help`: time against importing pandas",
        seconds["--help"] / seconds["pandas"],
        detail.format(seconds["--help"], seconds["pandas"]),
        at_most=1,
    )
    yield Figure(
        f"`top` on {TRIALS:,} trials, with its estimates",
        seconds["top"],
        detail.format(seconds["top"], seconds["pandas"]),
        "{:.1f} s",
        at_most=5,
    )
    yield Figure(
        f"`study` on {TRIALS:,} trials: CPU time",
        _cpu_seconds("study", folder, "-o", setup.scratch / "study.db"),
        "the whole process",
        "{:.1f} s",
        at_most=15,
    )
    ablation = _run_ablation(setup.scratch)
    yield Figure(
        "`report` on an ablation of 20 conditions: CPU time",
        _cpu_seconds("report", ablation, "-o", setup.scratch / "report.html"),
        "12 search trials and a confirm stage in each",
        "{:.1f} s",
        at_most=30,
    )


def _cpu_seconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    call(*COMMAND, *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _run_ablation(scratch):
    spec = trivial(12, 4) | {"ablate": ABLATED, "confirm": {"seeds": 2, "top": 1}}
    call(*COMMAND, "run", write(spec, scratch / "ablation.yaml"), "--out", scratch / "ablation")
    return scratch / "ablation"


def _write_sweep(path):
    """A real folder whose metrics are invented: only its size matters here."""
    (plan, loaded), folder = load(trivial(TRIALS, 8)), SweepFolder(path)
    with folder.drive() as ledger:
        folder.write_manifest(new_manifest(plan, loaded))
        for record in invented_trials(loaded.space, TRIALS, random.Random(0)):
            trial = ledger.start(record.params, record.seed, record.stage).trial
            for epoch, metrics in enumerate(record.history, 1):
                end = (
                    {"status": record.status, "test": record.test} if epoch == record.epochs else {}
                )
                ledger.report(trial, epoch=epoch, metrics=metrics, node="0123abcd", **end)
    return path


def _imported(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = set(re.findall(r"^import time:.*\| +(\w+)", said, re.MULTILINE))
    assert "tune_constraints" in modules
    return modules

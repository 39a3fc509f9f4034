"""Run a sweep, and print as JSON its epochs and its seconds from when a worker first had a job.

python -m benchmarks.trivial_grid SPEC FOLDER
"""

import json
import sys
import time

from tune_constraints.cli._display import Display
from tune_constraints.core._spec_file import read_spec
from tune_constraints.store._folder import SweepFolder
from tune_constraints.sweep._ray._driver import drive
from tune_constraints.sweep._ray._worker_watch import WorkerWatch
from tune_constraints.trial._plan import plan_conditions

times = {}
check_time_limits = WorkerWatch.check_time_limits


def noting_the_start(workers):
    if any(trial.status == "RUNNING" for trial in workers.trials):
        times.setdefault("start", time.perf_counter())
    check_time_limits(workers)


class NotingTheEnd(Display):
    def finished(self, sweep, record):
        super().finished(sweep, record)
        times["end"] = time.perf_counter()


if __name__ == "__main__":
    WorkerWatch.check_time_limits, folder = noting_the_start, SweepFolder(sys.argv[2])
    assert drive(plan_conditions(read_spec(sys.argv[1])), folder, observer=NotingTheEnd())
    epochs = sum(record.epochs for record in folder.trials() if record.status == "completed")
    print(json.dumps({"seconds": times["end"] - times["start"], "epochs": epochs}))

"""The size of a trial's files on t5-small, and the memory that writing a checkpoint takes."""

import threading
from pathlib import Path

import psutil
from safetensors.torch import save

from benchmarks.figures import Figure
from tune_constraints.core import LoadContext
from tune_constraints.core._spec_file import read_spec
from tune_constraints.store._checkpoints import CheckpointStore
from tune_constraints.trial._plan import Plan
from tune_constraints.trial._run import TrialRun

TASK = f"{Path(__file__).with_name('t5_task.py')}:T5"
MB = 1e6


def run(setup):
    folder = setup.scratch / "adapters"
    store, rates = CheckpointStore(str(folder)), (1e-3, 1e-2)
    for trial in _trials(4, rates, store):
        trial.advance()
    trained = sum(p.nbytes for p in trial.trainer.model.parameters() if p.requires_grad)

    def megabytes(kind):
        return sum(path.stat().st_size for path in folder.glob(f"*.{kind}*")) / MB

    weights, state = (megabytes(kind) / len(rates) for kind in ("model", "epoch"))
    yield Figure(
        f"The files of a trial with {trained / MB:.2f} MB of adapters",
        weights + state,
        f"{weights:.2f} MB of weights and {state:.2f} MB of training state",
        "{:.2f} MB",
    )
    yield Figure("Frozen weights", megabytes("frozen"), f"for {len(rates)} trials", "{:.0f} MB")

    (trial,) = _trials(0, rates[:1], None)
    trial.trainer.train_epoch()
    size = trial.snapshot().size
    ours = _added_memory(lambda: store.write("ours", trial.snapshot()))
    stock = _added_memory(lambda: store.write("stock", save(trial.trainer.state_dict())))
    yield Figure(
        "Memory added by writing the state of a whole t5-small, against the file's size",
        ours / size,
        f"{ours / MB:.1f} MB for {size / MB:.0f} MB; a copy through safetensors.torch.save adds "
        f"{stock / MB:.0f} MB",
        "{:.3f}x",
        at_most=1,
    )


def _trials(rank, rates, store):
    plan = Plan(read_spec({"task": {"name": TASK, "rank": rank}, "train": {"epochs": 1}}))
    data = plan.task.load(LoadContext())
    for lr in rates:
        yield TrialRun(plan.recipe, data, {"loss": "none", "lr": lr}, 0, store=store, device="cpu")


def _added_memory(action):
    """The most by which the resident set grew during `action`, read every millisecond."""
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            readings.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        action()
    finally:
        done.set()
        watcher.join()
    return max(readings) - readings[0]

"""Whether this machine can train: its GPUs tried, and a tiny trial of each integration on each."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from tune_constraints.algorithms import Algorithm, built_in_values
from tune_constraints.core import LoadContext, TrainOptions
from tune_constraints.devices._gpus import survey
from tune_constraints.tasks import built_in_task
from tune_constraints.training import Trainer
from tune_constraints.trial._weights import pack, unpack


class Finding(NamedTuple):
    """The result of checking one device. `failed` is false for one that is merely unsupported."""

    device: str
    text: str
    failed: bool = False


def check_up(gpus: int | None = None) -> Iterator[Finding]:
    """A finding for the CPU, and for each of the first `gpus` GPUs; by default for all."""
    yield _train_on("cpu", f"torch {torch.__version__}")
    machine = survey(gpus)
    for gpu in machine.gpus:
        device = f"cuda:{gpu.index}" if gpu.supported else "gpu"
        if machine.logical:
            yield Finding(device, "a logical GPU, whose trials run on the CPU")
        elif gpu.problem is not None:
            yield Finding(device, f"cannot be used: {gpu.problem}", failed=gpu.supported)
        else:
            yield _train_on(device, gpu.description)


def _train_on(device: str, description: str) -> Finding:
    started, integrations = time.perf_counter(), list(built_in_values("integration"))
    for integration in integrations:
        try:
            _tiny_trial(integration, device)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
            return Finding(device, f"{description}: {integration} failed with {cause}", failed=True)
    seconds = time.perf_counter() - started
    return Finding(device, f"{description}: trained {', '.join(integrations)} in {seconds:.1f} s")


def _tiny_trial(integration: str, device: str) -> None:
    """Train an LSTM with draws, continue from its checkpoint, and evaluate. It needs no files."""
    cls = built_in_task("ste")
    task = cls(cls.Options.parse({"train_size": 8, "eval_size": 4, "hidden": 8}, "task"))
    data, options = task.load(LoadContext()), TrainOptions.parse({"batch_size": 8})
    params = {"loss": "real", "exploration": "sampling", "samples": 2, "integration": integration}
    first, second = (
        Trainer(task, data, Algorithm.from_params(params), options, device=device) for _ in range(2)
    )
    first.train_epoch()
    second.load_state_dict(unpack(pack(first.state_dict()))[0])
    second.train_epoch()
    second.evaluate()

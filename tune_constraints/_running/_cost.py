"""What one trial costs in time and disk, from a few timed steps."""

import time
from contextlib import suppress
from typing import NamedTuple

import torch

from tune_constraints._planning import Recipe
from tune_constraints._records import Params
from tune_constraints._running._kept import final_files
from tune_constraints._running._state import TrialState
from tune_constraints.training import Data, Diverged, Trainer, predict

_MOST_STEPS = 20
_MOST_SECONDS = 2.0


class Cost(NamedTuple):
    """A trial's seconds for an epoch with its validation, and the sizes of its checkpoints.

    Attributes:
        frozen_bytes: The weights that training leaves alone, which trials share.
    """

    epoch_seconds: float
    model_bytes: int
    state_bytes: int
    device: str
    frozen_bytes: int = 0


class _Timed(Exception):
    pass


def trial_cost(recipe: Recipe, data: Data, params: Params, device: str | None) -> Cost:
    """Train for a few steps, evaluate one batch, and scale both up to an epoch."""
    trainer = recipe.trainer(data, params, recipe.spec.search.seed, device)
    state = TrialState(trainer, recipe.spec.objective)
    trainer.epoch = trainer.options.warmup_epochs  # The warm-up has no constraint loss to time.
    seconds = _validation_seconds(trainer) + _training_seconds(trainer)
    trainer.epoch = trainer.options.epochs  # So that the state includes the algorithm's.
    own, frozen = final_files(state.weights)
    state_bytes = state.packed().size
    if trainer.options.select == "best":
        state_bytes += own.size
    frozen_bytes = sum(shard.size for shard in frozen)
    return Cost(seconds, own.size, state_bytes, trainer.device.type, frozen_bytes)


def _now(trainer: Trainer) -> float:
    if trainer.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _training_seconds(trainer: Trainer) -> float:
    times, epoch_steps = [_now(trainer)], 0

    def after_step(step: int, steps: int) -> None:
        nonlocal epoch_steps
        times.append(_now(trainer))
        epoch_steps = steps
        if step > 1 and (step > _MOST_STEPS or times[-1] - times[1] > _MOST_SECONDS):
            raise _Timed

    with suppress(_Timed, Diverged):
        trainer.train_epoch(after_step)
    if len(times) > 2:
        del times[0]  # The first step allocates memory and loads kernels.
    return (times[-1] - times[0]) / max(1, len(times) - 1) * epoch_steps


def _validation_seconds(trainer: Trainer) -> float:
    data, size = trainer.data, trainer.options.eval_batch_size
    split = data.splits["validation"]
    batch = split.take(range(min(size, len(split))))
    for _ in range(2):  # Only the second is timed, as with the steps.
        started = _now(trainer)
        predict(trainer.task, trainer.model, batch, data.info, shared=data.shared, batch_size=size)
    examples = sum(len(each) for name, each in data.splits.items() if name.endswith("validation"))
    return (_now(trainer) - started) * examples / len(batch)

"""Whether a sweep's trials are small enough to share a GPU, or to be timed by the driver."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from tune_constraints._devices import TABLE_SHARE
from tune_constraints._planning import Recipe, Space
from tune_constraints._records import Params
from tune_constraints.training import Data, Trainer

_SMALL_STEP = 256 * 2**20
# A small step many times over, for its backward pass and for evaluation, and a CUDA context.
_SMALL_TRIAL = 3 * 2**30
# A weight, its gradient, the optimiser's two moments, and a projection's gradients and means.
_COPIES_OF_A_WEIGHT = 8


class _TooLarge(Exception):
    pass


class _Stepped(Exception):
    pass


def small_trial_bytes(recipe: Recipe, data: Data, space: Space) -> int | None:
    """The GPU memory to set aside for a trial; None if any trial of the space is not small."""
    task = recipe.task({})
    if task.mixed_precision or task.too_large_to_probe:  # The first fine-tunes a pretrained model.
        return None
    try:
        for params in _largest(space):
            take_a_small_step(recipe.trainer(data, params, 0, "cpu"))
    except Exception:  # Too large; or a mistake, which the trial that has it will report.
        return None
    tables = sum(data.shared[name].nbytes for name in data.shared.keys() & task.gpu_tables)
    return max(_SMALL_TRIAL, round(tables / TABLE_SHARE))


def _largest(space: Space) -> Iterator[Params]:
    """For each loss and exploration: every number at its highest, and other choices in turn."""
    cells = {cell._replace(integration=None): cell for cell in space.cells}
    for cell in cells.values():
        choices = {
            key: [max(domain.values)] if _are_numbers(domain.values) else domain.values
            for key, domain in space.domains[cell].items()
        }
        for turn in range(max(map(len, choices.values()), default=1)):
            yield cell.params() | {key: each[turn % len(each)] for key, each in choices.items()}


def _are_numbers(values: tuple[object, ...]) -> bool:
    return all(type(value) in (int, float) for value in values)


def take_a_small_step(trainer: Trainer) -> None:
    """Raise `_TooLarge` as soon as the weights and what a step keeps for its gradient are."""
    weights = {weight.data_ptr(): weight.nbytes for weight in trainer.model.parameters()}
    total, seen = _COPIES_OF_A_WEIGHT * sum(weights.values()), set(weights)
    # Evaluation keeps less of each example than training does, but may take many more at once.
    scale = max(1.0, trainer.options.eval_batch_size / (4 * trainer.options.batch_size))

    def count(saved: Tensor) -> Tensor:
        nonlocal total
        if saved.data_ptr() not in seen:
            seen.add(saved.data_ptr())
            total += round(scale * saved.nbytes)
        if total > _SMALL_STEP:
            raise _TooLarge
        return saved.detach()

    def stop(step: int, steps: int) -> None:
        raise _Stepped

    trainer.epoch = trainer.options.warmup_epochs  # The warm-up has no constraint loss.
    with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved), suppress(_Stepped):
        trainer.train_epoch(stop)

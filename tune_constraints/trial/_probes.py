"""Trying a task and the user's axis values on a few rows, so that mistakes show before a trial."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Batch, Factorised, Group, Output
from tune_constraints.core import InputError
from tune_constraints.core._cell import AXES
from tune_constraints.core._schema import NameClash, Schema
from tune_constraints.training import Data, Split, Task, Trainer
from tune_constraints.training._batches import Batches
from tune_constraints.training._evaluation import decode, predictions_of
from tune_constraints.trial._axes import built_in
from tune_constraints.trial._recipe import Recipe
from tune_constraints.trial._space import Params, Space

logger = logging.getLogger(__name__)

_PROBE_ROWS = 5
_SCAN_ROWS = 32
_CPU = torch.device("cpu")


@torch.no_grad()
def probe_outputs(
    task: Task, data: Data, model: nn.Module, groups: Sequence[Group], *, longest: bool
) -> Output:
    """Run the model on the first rows of each split, and return the widest output under a rule.

    Args:
        longest: Also find and run each split's longest rows, which collates all the data once.
    """
    outputs = []
    for name, split in data.splits.items():
        batches = Batches(task, split, data.shared, _CPU)
        applying = [group for group in groups if split.has(group.name)]
        chosen = [next(batches.in_order(_PROBE_ROWS))]
        if longest and applying:
            chosen += _longest_batches(batches)
        for batch in chosen:
            output = task.forward(model, batch)
            if not isinstance(output, Output):
                raise InputError(
                    f"Task.forward must return an Output such as Factorised(logits), found "
                    f"{type(output).__name__}"
                )
            if name == "train" and (loss := task.loss(output, batch)).dim():
                raise InputError(f"Task.loss must have shape [], found {list(loss.shape)}")
            for group in applying:
                group.check(output)
                group.violated(output.top1().labels, batch)
            if applying:
                outputs.append(output)
    return max(outputs, key=_width)


def _width(output: Output) -> int:
    return output.logits.shape[1] if isinstance(output, Factorised) else 0


def _longest_batches(batches: Batches) -> list[Batch]:
    """For each sign of length, the batch that has the most of it.

    Only the task knows which array sets its output's width, and running the model on every row
    could take hours.
    """
    parts = torch.arange(len(batches)).split(_SCAN_ROWS)
    longest: dict[tuple[str, int], tuple[int, int]] = {}
    for index, rows in enumerate(parts):
        for name, value in batches[rows].items():
            for sign, length in enumerate(_lengths(value)):
                if length > longest.get((name, sign), (-1, 0))[0]:
                    longest[name, sign] = length, index
    return [batches[parts[index]] for index in sorted({index for _, index in longest.values()})]


def _lengths(value: Tensor) -> list[int]:
    """What may be a length: a size, the columns before the padding, or a stored number."""
    if not isinstance(value, Tensor) or not value.numel():
        return []
    lengths = list(value.shape[1:])
    if value.dim() == 1 and not value.is_floating_point():
        lengths.append(int(value.long().max()))
    if value.dim() == 2:
        columns = torch.arange(1, value.shape[1] + 1)
        for padding in (0, PADDING):
            lengths.append(int((columns * (value != padding).any(0)).max()))
    return lengths


def check_names(
    recipe: Recipe, task: Task, data: Data, model: nn.Module, groups: Sequence[Group], space: Space
) -> None:
    """Refuse settings, extra metrics and logs that would share a column of the results.

    Metrics and logs have no declaration, so the code that gives them runs on a few rows.
    """
    schema = Schema(group.name for group in groups)
    schema.add_settings(key for domains in space.domains.values() for key in domains)
    few = _first_rows(data)
    with _only_clashes("the task's extra metrics"):
        batches = Batches(task, few.splits["validation"], few.shared, _CPU)
        decoded = decode(task, model, groups, batches, _PROBE_ROWS)
        schema.add_metrics(task.extra_metrics(predictions_of(decoded, batches, few.info)))
    for params in _configurations_with_own_values(space):
        with _only_clashes(f"the logs of {params}"):
            trainer = Trainer(recipe.task(params), few, recipe.algorithm(params), device=_CPU)
            trainer._schema = schema
            trainer.train_epoch()


@contextmanager
def _only_clashes(subject: str) -> Iterator[None]:
    """Code may fail on so few rows and yet be right. Its trial then checks the names."""
    try:
        yield
    except NameClash:
        raise
    except (Exception, SystemExit) as error:
        logger.debug("Could not learn the names of %s before the trials: %r", subject, error)


def _first_rows(data: Data) -> Data:
    splits = {
        name: Split({key: rows[:_PROBE_ROWS] for key, rows in split.arrays.items()}, split.groups)
        for name, split in data.splits.items()
    }
    return Data(**splits, shared=data.shared, info=data.info, digest=data.digest)


def _configurations_with_own_values(space: Space) -> Iterator[Params]:
    """Enough configurations to include each of the user's losses, explorations and integrations."""
    seen = {(axis, name) for axis in AXES for name in built_in(axis)}
    for cell, domains in space.domains.items():
        values = {(axis, getattr(cell, axis)) for axis in AXES}
        if not cell.is_baseline and not values <= seen:
            seen |= values
            yield cell.params() | {key: domain.values[0] for key, domain in domains.items()}

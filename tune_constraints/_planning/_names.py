"""Checking before any trial that each column of the results will have one owner."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from tune_constraints._planning._axes import built_in
from tune_constraints._planning._probes import PROBE_ROWS
from tune_constraints._planning._recipe import Recipe
from tune_constraints._planning._space import Params, Space
from tune_constraints._records import AXES, NameClash, Schema
from tune_constraints.constraints import Group
from tune_constraints.training import Data, Split, Task, Trainer
from tune_constraints.training._batches import Batches
from tune_constraints.training._evaluation import decode, predictions_of

logger = logging.getLogger(__name__)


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
        batches = Batches(task, few.splits["validation"], few.shared, torch.device("cpu"))
        decoded = decode(task, model, groups, batches, PROBE_ROWS)
        schema.add_metrics(task.extra_metrics(predictions_of(decoded, batches, few.info)))
    for params in _configurations_with_own_values(space):
        with _only_clashes(f"the logs of {params}"):
            trainer = Trainer(recipe.task(params), few, recipe.algorithm(params), device="cpu")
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
        name: Split({key: rows[:PROBE_ROWS] for key, rows in split.arrays.items()}, split.groups)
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

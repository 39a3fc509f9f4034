"""Training a trial's configuration again, on its training and validation data together."""

from functools import partial
from typing import Any, NamedTuple

from torch import nn

from tune_constraints._planning import Recipe, user_errors
from tune_constraints._records import Metrics, TrialRecord, score_of
from tune_constraints._running import alone, figures_on_test
from tune_constraints.core import InputError, LoadContext, Objective, SweepError
from tune_constraints.training import Data, Diverged, Trainer


class Refitted(NamedTuple):
    """The new model, on the CPU, with the number of its training examples and its test metrics."""

    model: nn.Module
    examples: int
    test: Metrics


def refitted(
    recipe: Recipe, data: Data, record: TrialRecord, objective: Objective, context: LoadContext
) -> Refitted:
    """Train with the trial's options and seed up to its selected epoch. Nothing is selected anew.

    Args:
        objective: The one that the trial ran under, whose scores a plateau scheduler heard.
    """

    def show(epochs_done: int, step: int, steps: int) -> None:
        context.progress("Refitting", epochs_done * steps + step, record.selected_epoch * steps)

    with user_errors(f"trial {record.trial} could not be refitted"):
        trainer = _trainer(recipe, data, record)
        try:
            for metrics in record.history[: record.selected_epoch]:
                trainer.train_epoch(partial(show, trainer.epoch))
                trainer.observe(score_of(metrics, objective))
            (test,) = figures_on_test(alone(trainer))
        except Diverged as error:
            raise SweepError(f"refitting trial {record.trial} diverged: {error}") from None
    return Refitted(trainer.model.cpu(), len(trainer.data.splits["train"]), test)


def _trainer(recipe: Recipe, data: Data, record: TrialRecord) -> Trainer:
    task, options = recipe.task(record.params), recipe.train_options(record.params)
    train = data.splits["train"]
    if "y" not in train.columns:
        raise InputError("--refit needs labelled training data, to join with the validation data")
    both = task.join_splits(train, data.splits["validation"])
    if options.steps_per_epoch:  # As many passes as the trial made.
        steps = round(options.steps_per_epoch * len(both) / len(train))
        options = options.model_copy(update={"steps_per_epoch": steps})
    splits: dict[str, Any] = data.splits | {"train": both}
    data = Data(**splits, shared=data.shared, info=data.info)
    device = "cpu" if recipe.spec.resources.gpus == 0 else None
    algorithm = recipe.algorithm(record.params)
    return Trainer(task, data, algorithm, options, seed=record.seed, device=device)

"""Which epoch stands for a trial, and when it has trained for long enough."""

from collections.abc import Sequence

from tune_constraints._records._values import Measured, Metrics
from tune_constraints.core import Objective, TrainOptions


def selected_epoch(history: Sequence[Metrics], options: TrainOptions, objective: Objective) -> int:
    """The epoch, counted from 1, that `train.select` chooses from a trial's validation metrics."""
    if options.select == "last":
        return len(history)
    return _best_epoch(history, options, objective)


def is_complete(history: Sequence[Metrics], options: TrainOptions, objective: Objective) -> bool:
    """Whether a trial has had all its epochs, or `train.patience` of them with no gain."""
    if len(history) >= options.epochs:
        return True
    if options.patience is None:
        return False
    return len(history) - _best_epoch(history, options, objective) >= options.patience


def _best_epoch(history: Sequence[Metrics], options: TrainOptions, objective: Objective) -> int:
    """The earliest of the best epochs. During the warm-up, it is the latest epoch.

    No epoch of the warm-up is chosen afterwards: its model has never met the constraints, and
    would be credited to an algorithm that had no part in it.
    """

    def merit(epoch: int) -> tuple[float, float]:
        measured = Measured.of(history[epoch - 1])
        # Scores of 0 are common early on, and performance tells whether they hide progress.
        return objective.score(*measured), measured.performance

    candidates = range(options.warmup_epochs + 1, len(history) + 1)
    return max(candidates, key=merit, default=len(history))

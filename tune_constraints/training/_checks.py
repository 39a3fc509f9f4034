"""Trying a task's model and constraints on a few rows, so that mistakes show before a trial."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from tune_constraints._seeding import keeping_generators
from tune_constraints.constraints import (
    PADDING,
    Batch,
    Factorised,
    Group,
    Joint,
    Output,
    group_constraints,
)
from tune_constraints.core import InputError
from tune_constraints.training._batches import Batches
from tune_constraints.training._data import Data, Split
from tune_constraints.training._data_checks import check_data
from tune_constraints.training._evaluation import predict
from tune_constraints.training._head_names import HeadNames
from tune_constraints.training._performance import task_metrics
from tune_constraints.training._rule_checks import check_rules
from tune_constraints.training._shares import refuse_inexact_loss, warn_if_inexact
from tune_constraints.training._task import Task
from tune_constraints.training._trainer import Trainer
from tune_constraints.training.engine._parts import SPLIT_OF
from tune_constraints.training.splits._split import has_gold

_PROBE_ROWS = 5
_SCAN_ROWS = 32
_METRIC_ROWS = 128
_CPU = torch.device("cpu")


@keeping_generators()
def check_task(
    task: Task,
    data: Data,
    model: nn.Module | None = None,
    *,
    accumulate: int = 1,
    longest: bool = False,
) -> Output | None:
    """Make the checks of a task that a sweep makes before its first trial.

    They run the model, the loss and the constraints on the first rows of each split, refuse rules
    that cannot all hold, and log a warning for each constraint that gold labels violate. They
    also warn of held-out examples that training has too, and of labels that training lacks or that
    look alike. An `objective_metric` must exist, and be within its scale.

    Args:
        model: The task's model on the CPU, which is left in evaluation mode; by default a new one.
            For a task that is `too_large_to_probe`, by default only the data and rules are checked.
        accumulate: Above 1, refuse a loss whose parts do not add up to that of the whole batch.
        longest: Also find and run each split's longest rows, which collates all the data once.

    Returns:
        The widest of those outputs to which a constraint applies; None if none does.

    Raises:
        InputError: If a check fails.
    """
    if model is None and task.too_large_to_probe:
        return _check_without_a_model(task, data)
    if model is None:
        model = Trainer(task, data, device="cpu").model
    warn_if_inexact(task, model.train(), accumulate)
    groups = group_constraints(task.constraints(data.info))
    outputs = _probe(task, data, model.eval(), groups, longest)
    if accumulate > 1:
        refuse_inexact_loss(task, model, Batches(task, data.splits["train"], data.shared, _CPU))
    check_data(task, data)
    check_rules(task, data)
    if task.objective_metric is not None:
        _check_metric(task, data, model, groups)
    return max(outputs, key=_width, default=None)


def _check_without_a_model(task: Task, data: Data) -> Output:
    outline = task.outline()
    if outline is None:
        raise InputError("a task that is `too_large_to_probe` must write Task.outline")
    check_data(task, data)
    check_rules(task, data)
    return outline[1]


def _check_metric(task: Task, data: Data, model: nn.Module, groups: Sequence[Group]) -> None:
    def measure(split: Split) -> None:
        task_metrics(
            task, predict(task, model, split, data.info, shared=data.shared, groups=groups)
        )

    validation = data.splits["validation"]
    # A large model is slow on the whole split, but only a failure there is the task's fault.
    with suppress(Exception):
        measure(validation.take(range(0, len(validation), 1 + len(validation) // _METRIC_ROWS)))
        return
    measure(validation)


@torch.no_grad()
def _probe(
    task: Task, data: Data, model: nn.Module, groups: Sequence[Group], longest: bool
) -> list[Output]:
    outputs = []
    for name, split in data.splits.items():
        batches = Batches(task, split, data.shared, _CPU, name in SPLIT_OF.values())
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
            if isinstance(output, Joint):
                _check_head_names(task, data, output)
            if name == "train" and has_gold(split) and (loss := task.loss(output, batch)).dim():
                raise InputError(f"Task.loss must have shape [], found {list(loss.shape)}")
            for group in applying:
                group.given(batch).check(output)
                group.violated(output.top1().labels, batch)
            if applying:
                outputs.append(output)
    return outputs


def _check_head_names(task: Task, data: Data, output: Joint) -> None:
    """Without them, the labels of all the heads would be counted and shown as one set."""
    names = task.name_outputs(data.info)
    if not isinstance(names, HeadNames) or list(names.heads) != list(output.heads):
        raise InputError(
            f"the output has the heads {list(output.heads)}, so Task.name_outputs must return "
            "HeadNames(heads), with the same heads"
        )


def _width(output: Output) -> int:
    return output.logits.shape[1] if isinstance(output, Factorised) else 0


def _longest_batches(batches: Batches) -> list[Batch]:
    """For each measure that `_lengths` takes of each array, the batch where it is greatest.

    Only the task knows which array sets its output's width, and running the model on every row
    could take hours.
    """
    parts = torch.arange(len(batches)).split(_SCAN_ROWS)
    longest: dict[tuple[str, int], tuple[int, int]] = {}
    for index, rows in enumerate(parts):
        for name, value in batches[rows].items():
            for measure, length in enumerate(_lengths(value)):
                if length > longest.get((name, measure), (-1, 0))[0]:
                    longest[name, measure] = length, index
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

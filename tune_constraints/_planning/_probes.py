"""Trying a task's model and constraints on a few rows, so that mistakes show before a trial."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Batch, Factorised, Group, Output
from tune_constraints.core import InputError
from tune_constraints.training import Data, Task
from tune_constraints.training._batches import Batches

PROBE_ROWS = 5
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
        chosen = [next(batches.in_order(PROBE_ROWS))]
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

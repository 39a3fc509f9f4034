"""Performance and violation rates of a model's decoded outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tune_constraints._records import Metrics, Schema
from tune_constraints.constraints import (
    PADDING,
    Factorised,
    Group,
    group_constraints,
    most_probable,
)
from tune_constraints.training._batches import Batches
from tune_constraints.training._data import Split, as_arrays
from tune_constraints.training._outputs import OutputKeeper
from tune_constraints.training._performance import task_metrics
from tune_constraints.training._predictions import Info, Predictions
from tune_constraints.training._task import Task


class Diverged(ArithmeticError):
    """Training produced a value that is not finite."""


@dataclass(frozen=True)
class Decoded:
    """Labels [n, N], and for each group whether each item violates it and triggers it, [n]."""

    labels: Tensor
    violated: dict[str, Tensor]
    triggered: dict[str, Tensor]
    outputs: Iterable[Factorised] | None = None

    def any_violated(self) -> Tensor:
        none = torch.zeros(len(self.labels), dtype=torch.bool)
        return torch.stack([none, *self.violated.values()]).any(0)


def predict(
    task: Task,
    model: nn.Module,
    split: Split,
    info: Info,
    *,
    shared: Mapping[str, Any] | None = None,
    groups: Sequence[Group] | None = None,
    batch_size: int = 256,
    enforce: bool = False,
) -> Predictions:
    """Run a model on a split, on the model's device. It is left in evaluation mode.

    Args:
        split: If it has no `y`, the result's `gold` has no columns.
        info: `Data.info`.
        shared: `Data.shared`, or the arrays that `Task.read_inputs` gave with the split.
        groups: The constraints to judge the outputs by; by default the task's.
        enforce: Choose the most probable output that satisfies them, in place of the top-1.
    """
    if groups is None:
        groups = group_constraints(task.constraints(info))
    batches = Batches(task, split, as_arrays(shared or {}), next(model.parameters()).device)
    return _predictions(decode(task, model, groups, batches, batch_size, enforce), batches, info)


@torch.no_grad()
def decode(
    task: Task,
    model: nn.Module,
    groups: Sequence[Group],
    batches: Batches,
    batch_size: int,
    enforce: bool = False,
) -> Decoded:
    """Run a model on a split: its top-1 outputs, or with `enforce` the best that obey."""
    model.eval()
    groups = [group for group in groups if batches.split.has(group.name)]
    together = Group([c for group in groups for c in group.constraints]) if groups else None
    labels: list[Tensor] = []
    violated: dict[str, list[Tensor]] = {group.name: [] for group in groups}
    triggered: dict[str, list[Tensor]] = {group.name: [] for group in groups}
    keeper = OutputKeeper(task, model, batches, batch_size)
    for batch in batches.in_order(batch_size):
        output = task.forward(model, batch)
        keeper.add(output)
        for group in groups:
            group.check(output)
        if enforce and together is not None:
            chosen = most_probable(together, output, batch).unsqueeze(0)
        else:
            chosen = output.top1().labels
        labels.append(chosen[0])
        for group in groups:
            violated[group.name].append(group.violated(chosen, batch)[0])
            triggered[group.name].append(group.triggered(chosen)[0])
    width = max(part.shape[1] for part in labels)
    return Decoded(
        torch.cat([_widen(part, width) for part in labels]).cpu(),
        {name: torch.cat(parts).cpu() for name, parts in violated.items()},
        {name: torch.cat(parts).cpu() for name, parts in triggered.items()},
        keeper.outputs(),
    )


def _predictions(decoded: Decoded, batches: Batches, info: Info) -> Predictions:
    if "y" in batches.arrays:
        gold = batches.arrays["y"].reshape(len(batches), -1).long()
    else:
        gold = torch.empty(len(batches), 0, dtype=torch.long)
    labels = _widen(decoded.labels, gold.shape[1])
    return Predictions(
        labels,
        gold,
        decoded.any_violated(),
        batches.arrays,
        info,
        decoded.violated,
        decoded.outputs,
    )


def measure(
    task: Task, info: Info, labelled: Batches, decoded: Sequence[Decoded], schema: Schema
) -> Metrics:
    """The metrics of `decoded`: first the labelled split, then any that has no labels.

    `items` counts the rows to which some group applies, and `violation` is the share of them that
    violate anything: None if there are none. A group's rho is the share of the items that it
    applies to, and its tau the share of those where a premise holds. Performance is measured on
    every labelled row.
    """
    predictions = _predictions(decoded[0], labelled, info)
    performance, extra = task_metrics(task, predictions)
    if performance is None:
        name = task.objective_metric or "performance"
        raise Diverged(f"the task's {name} is not a finite number")
    items = sum(len(part.labels) for part in decoded if part.violated)
    violations = sum(int(part.any_violated().sum()) for part in decoded)
    metrics: Metrics = {
        "performance": performance,
        "violation": violations / items if items else None,
        "collapsed": bool(task.collapsed(predictions)),
        "items": items,
    }
    for group in dict.fromkeys(name for part in decoded for name in part.violated):
        parts = [part for part in decoded if group in part.violated]
        violating = sum(int(part.violated[group].sum()) for part in parts)
        triggering = sum(int(part.triggered[group].sum()) for part in parts)
        metrics[f"rho_{group}"] = violating / sum(len(part.labels) for part in parts)
        metrics[f"tau_{group}"] = violating / triggering if triggering else None
    schema.add_metrics(extra)
    return metrics | extra


def _widen(labels: Tensor, width: int) -> Tensor:
    return nn.functional.pad(labels, (0, max(0, width - labels.shape[1])), value=PADDING)

"""Choosing each trial's output for a batch: the top-1, or the best that obeys the rules."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tune_constraints.constraints import (
    Batch,
    Factorised,
    Group,
    Heads,
    Joint,
    Output,
    enforce_constraints,
)
from tune_constraints.training._searching import Searchable, searched
from tune_constraints.training._task import Task
from tune_constraints.training.engine._losses import is_plain_data
from tune_constraints.training.engine._models import CannotStack, Models

_ENFORCED_AT_ONCE = {"cpu": 1024, "cuda": 8192}
"""Examples, of several trials together. Enumerating takes up to 200 KB for each."""

_WHOLE = ""
"""Stands for the whole output, among the names of its heads."""


class Chosen(NamedTuple):
    """Labels [M, B, N]; any logits [M, B, N, C] and mask; and whether enforcing ran out of time."""

    labels: Tensor
    logits: Tensor | None
    mask: Tensor | None
    timed_out: Tensor | None = None


def choose(
    task: Task,
    models: Models,
    groups: Sequence[Group],
    batch: Batch,
    enforced: Group | None,
    time_limit: float | None,
) -> Chosen:
    """Run the models on the batch. `enforced` has all the groups' constraints, or is None."""
    count = len(models.each)
    heads: list[Heads] = []

    def one_trial(batch: Batch) -> tuple[dict[str, Tensor], dict[str, tuple[Tensor, ...]]]:
        with models.forward_pass():
            output = task.forward(models.first, batch)
        for group in groups:
            group.given(batch).check(output)
        parts = {_WHOLE: output} if isinstance(output, Factorised) else {}
        found = {}
        if enforced is None:
            found["labels"] = output.top1().labels[0]
        elif count > 1 and isinstance(output, Factorised | Searchable):
            parts |= _parts_to_enforce(output, heads)  # The solvers read values, unlike `vmap`.
        elif isinstance(output, Searchable):
            found["labels"] = searched(output, groups, batch)
        else:
            found = enforce_constraints(enforced, output, batch, time_limit)._asdict()
        return found, {name: _tensors(part) for name, part in parts.items()}

    found, parts = models.run(one_trial, batch)
    if count == 1:
        found = {name: value[None] for name, value in found.items()}
        parts = {name: tuple(value[None] for value in part) for name, part in parts.items()}
    if enforced is not None and not found:
        found = _enforce_together(enforced, parts, heads[0] if heads else None, batch, time_limit)
    logits, mask, *_ = *parts.get(_WHOLE, ()), None, None
    return Chosen(found["labels"], logits, mask, found.get("timed_out"))


def _parts_to_enforce(output: Output, heads: list[Heads]) -> dict[str, Factorised]:
    if not is_plain_data(output):
        raise CannotStack("trial")
    if not isinstance(output, Joint):
        return {}
    heads.append(output.heads)
    return {name: output[name] for name in output.heads}


def _tensors(output: Factorised) -> tuple[Tensor, ...]:
    return (output.logits,) if output.mask is None else (output.logits, output.mask)


def _enforce_together(
    group: Group,
    parts: dict[str, tuple[Tensor, ...]],
    heads: Heads | None,
    batch: Batch,
    time_limit: float | None,
) -> dict[str, Tensor]:
    """Several trials' outputs are enforced as one larger batch, unless code reads the batch."""
    logits = parts[_WHOLE][0]
    count, size = logits.shape[:2]
    at_once = 1 if group.programs else max(1, _ENFORCED_AT_ONCE.get(logits.device.type, 1) // size)
    inputs = group.inputs_of(batch)
    found = []
    for start in range(0, count, at_once):
        merged = {
            name: Factorised(*(tensor[start : start + at_once].flatten(0, 1) for tensor in part))
            for name, part in parts.items()
        }
        output = merged.pop(_WHOLE)
        copies = len(output.logits) // size
        read = batch if copies == 1 else {k: v.repeat(copies, 1) for k, v in inputs.items()}
        output = output if heads is None else heads.output(**merged)
        found.append(enforce_constraints(group, output, read, time_limit))
    labels, timed_out = (
        torch.cat(each).unflatten(0, (count, size)) for each in zip(*found, strict=True)
    )
    return {"labels": labels, "timed_out": timed_out}

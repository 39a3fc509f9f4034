"""From a batch's rows to the gradient that the optimiser takes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tune_constraints._wording import unknown
from tune_constraints.algorithms import Algorithm, Term
from tune_constraints.constraints import Batch, Group, Output
from tune_constraints.core import InputError, TrainOptions
from tune_constraints.training._batches import Batches
from tune_constraints.training._data import Split
from tune_constraints.training._shares import loss_shares, warn_if_inexact
from tune_constraints.training._task import Task

_SOURCES = {"labelled": "train", "unlabelled": "unlabelled"}

Trained = dict[str, dict[Group, float]]


def weighted_groups(
    algorithm: Algorithm | None, groups: Sequence[Group], splits: Mapping[str, Split]
) -> Trained:
    """For each data source, the groups that are trained on it, with their weights."""
    trained: Trained = {source: {} for source in _SOURCES}
    if algorithm is None:
        return trained
    keys = [group.name + end for group in groups for end in ("", ".labelled", ".unlabelled")]
    for key, weight in algorithm.group_weights.items():
        if key not in keys:
            raise InputError(f"group_weights: {unknown('group', key, keys)}")
        if not 0 <= weight < math.inf:
            raise InputError(f"group_weights.{key}: expected a number from 0, found {weight}")
    for source, name in _SOURCES.items():
        for group in groups:
            weight = algorithm.group_weight(group.name, source)
            if weight and name in splits and splits[name].has(group.name):
                trained[source][group] = weight
    return trained


@dataclass
class Steps:
    """The steps of one epoch. Without an `algorithm`, they follow the supervised loss alone."""

    task: Task
    model: nn.Module
    parameters: Sequence[Tensor]
    batches: Mapping[str, Batches]
    options: TrainOptions
    algorithm: Algorithm | None
    trained: Trained
    generator: torch.Generator

    def __post_init__(self) -> None:
        self._count = 0
        self._losses: dict[str, list[Tensor]] = {"train_loss": [], "train_constraint_loss": []}
        self._device = self.generator.device.type
        self._bfloat16 = self.options.precision == "bfloat16" or (
            self.options.precision == "auto"
            and self.task.mixed_precision
            and self._device == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def backward(self, rows: Tensor, unlabelled: Tensor | None) -> None:
        """Leave one step's gradient in the parameters, taking the batch in `accumulate` parts."""
        extra = rows[:0] if unlabelled is None else unlabelled
        parts = _parts(rows, extra, self.options.accumulate)
        batches = [self.batches["train"][part] for part, _ in parts]
        shares = self._loss_shares(batches, [len(part) for part, _ in parts])
        for (part, extra_part), labelled, share in zip(parts, batches, shares, strict=True):
            terms: dict[str, Term] = {}
            with self._autocast():
                supervised = _scaled(self._labelled(terms, labelled, len(part) / len(rows)), share)
                if len(extra_part):
                    batch = self.batches["unlabelled"][extra_part]
                    output = self.task.forward(self.model, batch)
                    self._add(terms, "unlabelled", output, batch, len(extra_part) / len(extra))
            self._losses["train_loss"].append(supervised.detach())
            self._losses["train_constraint_loss"] += [term.loss.detach() for term in terms.values()]
            if self.algorithm:
                self.algorithm.integration.accumulate(supervised, terms, self.parameters)
            else:
                supervised.backward()
        if self.algorithm:
            self.algorithm.integration.finish(self.parameters)
        self._count += 1

    def mean_losses(self) -> dict[str, float]:
        """L and C, each as a mean over the steps so far."""
        losses = self._losses.items()
        return {
            name: float(torch.stack(parts).sum()) / self._count for name, parts in losses if parts
        }

    def _autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self._device, torch.bfloat16) if self._bfloat16 else nullcontext()

    def _loss_shares(
        self, batches: Sequence[Batch], sizes: Sequence[int]
    ) -> Sequence[Tensor | float]:
        """Each part's weight in L. In C, a mean over examples, it is its share of the rows."""
        if len(batches) == 1:
            return [1.0]
        if self._count == 0:
            warn_if_inexact(self.task, self.model, self.options.accumulate)
        with self._autocast():
            return loss_shares(self.task, self.model, batches, sizes).unbind()

    def _labelled(self, terms: dict[str, Term], batch: Batch, share: float) -> Tensor:
        """Add the terms of a part with this share of the labelled rows, and return its own L."""
        if self.algorithm and self.trained["labelled"]:
            output = self.task.forward(self.model, batch)
            loss = self.task.loss(output, batch)
            self._add(terms, "labelled", output, batch, share)
        else:
            loss = self.task.supervised_loss(self.model, batch)
        if not isinstance(loss, Tensor) or loss.dim():
            found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise InputError(f"Task.loss must return a scalar tensor, of shape [], found {found}")
        return loss

    def _add(
        self, terms: dict[str, Term], source: str, output: Output, batch: Batch, share: float
    ) -> None:
        """A group's loss is its weighted sum over the sources, and its violation their mean."""
        assert self.algorithm is not None
        draws = self.algorithm.exploration.explore(output, self.generator)
        for group, weight in self.trained[source].items():
            loss, violation = self.algorithm.loss(group, output, draws, batch)
            sources = sum(group in groups for groups in self.trained.values())
            loss, violation = _scaled(loss, share * weight), _scaled(violation, share / sources)
            if group.name in terms:
                loss, violation = loss + terms[group.name][0], violation + terms[group.name][1]
            terms[group.name] = Term(loss, violation)


def _parts(rows: Tensor, extra: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
    if count == 1:
        return [(rows, extra)]
    count = min(count, len(rows))
    return list(zip(rows.tensor_split(count), extra.tensor_split(count), strict=True))


def _scaled(value: Tensor, factor: Tensor | float) -> Tensor:
    if isinstance(factor, Tensor) or factor != 1:
        return value * factor
    return value

"""Which of a sweep's configurations may train as one batched model."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tune_constraints._planning._recipe import Recipe
from tune_constraints._records import Cell, Stage
from tune_constraints.algorithms import GradientIntegration, built_in_values
from tune_constraints.training import shape_key, why_unstackable

FEWEST_FOR_AUTO = 32
"""On a CPU, fewer gain seconds, which is not worth giving up figures that repeat bit for bit."""

_FEWEST_AT_ONCE = 8
_ROUNDS = 3
"""A search that learns from its trials has at most a third of them under way."""


@dataclass(frozen=True)
class Workload:
    """The trials that a run has yet to train.

    Attributes:
        learns: Whether the search proposes each trial from the results so far.
        searched_at_once: The most of the search's trials that cohorts may have under way.
        why_alone: Why all trials run alone, as far as the sweep file tells.
    """

    to_search: int
    to_confirm: int
    epochs: int
    cohort: Literal["auto"] | int
    learns: bool
    searched_at_once: int
    why_alone: str | None

    @classmethod
    def of(cls, recipe: Recipe, to_search: int, to_confirm: int) -> "Workload":
        spec = recipe.spec
        cohort, learns = spec.resources.cohort, spec.search.algorithm in ("optuna", "tpe")
        at_once = to_search
        if learns and cohort == "auto":
            share = max(_FEWEST_AT_ONCE, math.ceil((spec.search.trials or 0) / _ROUNDS))
            at_once = min(to_search, spec.search.concurrency or share)
        reason = why_unstackable(recipe.task({}), None)
        if spec.tensorboard:
            reason = "TensorBoard follows one trial on each worker"
        if cohort == 1:
            reason = "resources.cohort is 1"
        return cls(to_search, to_confirm, spec.train.epochs, cohort, learns, at_once, reason)

    def most_at_once(self, on_gpu: bool) -> int:
        """The most trials that its cohorts can have under way."""
        stages: dict[Stage, int] = {"search": self.searched_at_once, "confirm": self.to_confirm}
        return max([1, *(count for k, count in stages.items() if self.may_form(on_gpu, k))])

    def may_form(self, on_gpu: bool, stage: Stage | None = None) -> bool:
        """Whether that stage, or any, may have cohorts if they turn out to be faster."""
        if stage is None:
            return self.may_form(on_gpu, "search") or self.may_form(on_gpu, "confirm")
        trials = self.to_search if stage == "search" else self.to_confirm
        at_once = self.searched_at_once if stage == "search" else trials
        fewest = FEWEST_FOR_AUTO if self.cohort == "auto" and not on_gpu else 2
        return self.why_alone is None and trials >= fewest and at_once > 1


class CohortKeys:
    """Tells one sweep's configurations apart, and remembers what it has worked out."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._built_in = recipe, built_in_values("integration")
        self._model_options = recipe.task({}).model_options
        self._shapes: dict[str, Hashable] = {}
        self._reasons: dict[Cell, str | None] = {}

    def why_alone(self, params: Mapping[str, Any]) -> str | None:
        """Why the configuration's algorithm can join no cohort."""
        if (cell := Cell.of(params)) not in self._reasons:
            algorithm = self._recipe.algorithm(params)
            self._reasons[cell] = why_unstackable(self._recipe.task(params), algorithm)
        return self._reasons[cell]

    def key(self, params: Mapping[str, Any]) -> Hashable:
        """Equal for configurations that may share a cohort; None for one that runs alone."""
        if self.why_alone(params):
            return None
        keys = (*self._model_options, *self._recipe.trainer_keys)
        shaping = repr([params.get(key) for key in keys if key not in ("lr", "weight_decay")])
        if shaping not in self._shapes:
            task, options = self._recipe.task(params), self._recipe.train_options(params)
            self._shapes[shaping] = shape_key(task, options)
        return self._shapes[shaping]

    def order(self, params: Mapping[str, Any]) -> tuple[object, ...]:
        """Sorts together the trials whose steps have the most in common.

        A stack takes a second backward pass if any trial needs one, and computes each distinct loss
        and exploration apart.
        """
        cell = Cell.of(params)
        integration = self._built_in.get(cell.integration or "")
        needs_two = integration is not None and issubclass(integration, GradientIntegration)
        loss = cell.loss, cell.exploration or "", cell.samples or 0
        return str(self.key(params)), not cell.is_baseline, needs_two, loss

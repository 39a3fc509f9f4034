"""Measuring a pretrained model before any training, wherever there is a GPU."""

import torch

from tune_constraints._devices import GpuJob
from tune_constraints._planning._recipe import Recipe
from tune_constraints._planning._user_code import user_errors
from tune_constraints._records import Metrics
from tune_constraints._seeding import keeping_generators
from tune_constraints.training import Data, Trainer


class MeasureUntrained(GpuJob):
    """From a task's data to a new model's validation metrics. `label` names the task in errors."""

    def __init__(self, recipe: Recipe, label: str) -> None:
        self._recipe, self._label = recipe, label

    @keeping_generators()
    def __call__(self, data: Data) -> Metrics:
        with user_errors(f"the task {self._label} failed"):
            task = self._recipe.task({})
            metrics = Trainer(task, data, options=self._recipe.spec.train).evaluate()
        torch.cuda.empty_cache()
        return metrics

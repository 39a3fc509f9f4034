"""The Trainable for a user's own `Tuner`, whose configs come from a `FlatSpace`."""

from typing import Any

from ray import tune

from tune_constraints._planning import Recipe
from tune_constraints._ray._by_value import send_classes_by_value
from tune_constraints._ray._flat_space import FlatSpace
from tune_constraints._ray._messages import Result
from tune_constraints._ray._trainable import TrialActor
from tune_constraints._running import Epochs, TrialRun
from tune_constraints._store import CheckpointStore
from tune_constraints.training import Data


def stock_trainable(
    recipe: Recipe, data: Data, space: FlatSpace, store: CheckpointStore | None
) -> type[tune.Trainable]:
    """A Trainable that asks for the sweep's resources, and keeps final weights in `store`."""
    resources = recipe.spec.resources
    send_classes_by_value(recipe)
    trainable = tune.with_parameters(
        _StockTrialActor, recipe=recipe, data=data, store=store, space=space, cpus=resources.cpus
    )
    return tune.with_resources(trainable, {"CPU": resources.cpus, "GPU": resources.gpus or 0})


class _StockTrialActor(TrialActor):
    def _next_result(self) -> Result:
        return self._epoch(None)

    def _take_job(self, config: dict[str, Any]) -> None:
        self._runs, self._epochs = {"": self._new_run(config)}, Epochs()

    def _new_run(self, config: dict[str, Any]) -> TrialRun:
        recipe: Recipe = self._shared["recipe"]
        space: FlatSpace = self._shared["space"]
        return TrialRun(
            recipe,
            self._shared["data"],
            space.params(config),
            recipe.spec.search.seed,
            store=self._shared["store"],
            resumable=False,
            device=self._device,
        )

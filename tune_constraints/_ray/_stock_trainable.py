"""The Trainable for a user's own `Tuner`, whose configs come from a `FlatSpace`."""

from typing import Any

from ray import tune

from tune_constraints._planning import Recipe
from tune_constraints._ray._flat_space import FlatSpace
from tune_constraints._ray._trainable import TrialActor
from tune_constraints._running import TrialRun
from tune_constraints._store import CheckpointStore
from tune_constraints.training import Data


def stock_trainable(
    recipe: Recipe, data: Data, space: FlatSpace, store: CheckpointStore | None
) -> type[tune.Trainable]:
    """A Trainable that asks for the sweep's resources, and keeps final weights in `store`."""
    resources = recipe.spec.resources
    trainable = tune.with_parameters(
        _StockTrialActor, recipe=recipe, data=data, store=store, space=space
    )
    return tune.with_resources(trainable, {"CPU": resources.cpus, "GPU": resources.gpus or 0})


class _StockTrialActor(TrialActor):
    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._space: FlatSpace = shared["space"]
        super().setup(config, **shared)

    def _new_run(self, config: dict[str, Any]) -> TrialRun:
        return TrialRun(
            self._recipe,
            self._data,
            self._space.params(config),
            self._recipe.spec.search.seed,
            store=self._store,
            resumable=False,
            device=self._device,
        )

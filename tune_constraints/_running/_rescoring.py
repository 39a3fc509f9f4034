"""Measuring a completed trial's weights again, wherever there is a GPU."""

from itertools import dropwhile

from tune_constraints._devices import GpuJob
from tune_constraints._planning import Recipe, user_errors
from tune_constraints._records import Metrics, Report, TrialRecord, without_enforced
from tune_constraints._running._final import alone, final_figures, reported_outputs
from tune_constraints._running._kept import with_final_weights
from tune_constraints._seeding import keeping_generators
from tune_constraints._store import CheckpointStore
from tune_constraints.training import Data


class MeasureAgain(GpuJob):
    """From a completed trial to its selected epoch's `metrics`, its `test` and its `outputs`."""

    def __init__(self, recipe: Recipe, data: Data, store: CheckpointStore) -> None:
        self._recipe, self._data, self._store = recipe, data, store

    @keeping_generators()
    def __call__(self, record: TrialRecord) -> Report:
        with user_errors(f"trial {record.trial} could not be measured again"):
            trainer = with_final_weights(self._recipe, self._data, self._store, record)
            metrics = trainer.evaluate() | _training_logs(record.validation)
            ((enforced, test),) = final_figures(alone(trainer))
        outputs = reported_outputs(trainer, bool(metrics["collapsed"]))
        return {**outputs, "metrics": metrics | enforced, "test": test}


def _training_logs(metrics: Metrics) -> Metrics:
    """An epoch's losses, logs and time. They follow what evaluation gave, from `train_loss` on."""
    return dict(dropwhile(lambda item: item[0] != "train_loss", without_enforced(metrics).items()))

"""TensorBoard logs under our trial ids, written as the sweep runs."""

from pathlib import Path
from typing import Any

from ray import tune
from tensorboardX import SummaryWriter

from tune_constraints._ray._messages import Job, Result
from tune_constraints._ray._trainable import figures
from tune_constraints._records import Cell


class TensorBoard(tune.Callback):
    """Replaces Tune's logger, which writes to a staging folder and restarts runs at a resume."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writers: dict[str, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self._folder,)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        name = "-".join([trial.config["trial"], *Cell.of(trial.config).values().values()])
        if "epoch" not in result:
            return
        if trial.trial_id not in self._writers:
            path = self._folder / Job.of(trial.config).condition / name
            self._writers[trial.trial_id] = SummaryWriter(str(path), flush_secs=10)
        for key, value in {"score": result["score"], **figures(Result.of(result).report)}.items():
            self._writers[trial.trial_id].add_scalar(key, float(value), result["epoch"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.trial_id in self._writers:
            self._writers.pop(trial.trial_id).close()

    on_trial_error = on_trial_complete

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

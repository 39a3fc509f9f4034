"""Recording the run of a user's own `Tuner` in a sweep folder."""

from contextlib import ExitStack
from typing import Any

from ray import tune

from tune_constraints._ray._flat_space import FlatSpace
from tune_constraints._ray._messages import Result
from tune_constraints._ray._workers import error_of
from tune_constraints._records import Report, Text
from tune_constraints._search import close_sweep, is_fit_to_show, show_last_setup
from tune_constraints._store import ItemFiles, Ledger, Manifest, SweepFolder
from tune_constraints.core import InputError, SweepError


class LedgerCallback(tune.Callback):
    """Is the folder's driver from Tune's `setup` to the end of the experiment.

    Args:
        texts: `Data.held_out_texts`.
    """

    def __init__(
        self,
        folder: SweepFolder,
        manifest: Manifest,
        space: FlatSpace,
        texts: dict[str, list[Text | None]] | None = None,
    ) -> None:
        self._folder, self._manifest, self._space = folder, manifest, space
        self._texts = texts or {}
        self._open = ExitStack()
        self._ids: dict[str, str] = {}
        self._ledger: Ledger

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self._folder, self._manifest, self._space, self._texts)

    def setup(self, *arguments: Any, **info: Any) -> None:
        self._ledger = self._open.enter_context(self._folder.drive())
        if self._folder.exists() and not self._manifest.continues(self._folder.last_manifest()):
            self._open.close()
            raise InputError(f"another sweep has begun in {self._folder.path} in the meantime")
        self._folder.write_manifest(self._manifest)
        ItemFiles(self._folder.path).write_texts(self._manifest, self._texts)
        self._ledger.run_under(self._manifest)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.trial_id not in self._ids:
            params, seed = self._space.params(trial.config), self._manifest.spec["search"]["seed"]
            self._ids[trial.trial_id] = self._ledger.start(params, seed, "search").trial

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        heard = Result.of(result)
        if heard.halt:
            raise SweepError(heard.halt)
        self._ledger.report(self._ids[trial.trial_id], **heard.report)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial, {"status": "pruned"})

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.on_trial_start(iteration, trials, trial)
        error = "its worker died"
        self._end(
            trial, {"status": "failed", "error": error, "traceback": error_of(trial) or error}
        )

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        with self._open:
            if all(record.finished for record in self._ledger.trials.values()):
                store = self._folder.checkpoints(self._manifest)
                close_sweep(self._folder, self._ledger, store, len(self._ledger.trials))
            if is_fit_to_show(self._ledger, self._manifest.shown):
                show_last_setup(self._folder)

    def _end(self, trial: Any, report: Report) -> None:
        ours = self._ids.get(trial.trial_id)
        if ours and not self._ledger.trials[ours].finished:
            self._ledger.report(ours, **report)

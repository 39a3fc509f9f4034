"""One trial, an epoch at a time: train, evaluate, write the checkpoint, then report."""

import errno
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import torch
from safetensors import SafetensorError
from torch import Tensor

from tune_constraints._planning import Recipe
from tune_constraints._records import (
    Metrics,
    Params,
    Report,
    digest,
    is_complete,
    score_of,
    selected_epoch,
)
from tune_constraints._running._final import final_figures
from tune_constraints._running._weights import model_weights, pack, unpack
from tune_constraints._store import (
    CheckpointStore,
    checksum,
    epoch_checkpoint,
    model_checkpoint,
    stage_checkpoint,
)
from tune_constraints.core import Objective, SweepError
from tune_constraints.training import Data, Diverged, Trainer

MAX_TRACEBACK = 20_000
"""The characters of a traceback that the ledger keeps, from its end."""

_MAX_ERROR = 2_000
_SELECTED = "selected."
_SELECTED_EPOCH = "selected_epoch"
_OUT_OF_MEMORY = (
    "the GPU ran out of memory. Raise train.accumulate, lower train.eval_batch_size, or raise "
    "resources.gpus so that fewer trials share a GPU; then run again with --retry-failed."
)

AfterStep = Callable[[int, int, int], None]
"""Hears the epoch, the steps taken in it and their total, after each training step."""


class TrialRun:
    """A configuration and a seed, trained from the start or from a checkpoint.

    Args:
        store: Where its checkpoints go; None to keep none.
        recorded: How many of its epochs the ledger has. Without their checkpoint it starts over.
        checksums: The ledger's, by name. A checkpoint that is not among them, or differs, is not
            used. None stands for one that was recorded by a release without checksums.
        resumable: Whether to write a checkpoint after every epoch, or only the final weights.
    """

    def __init__(
        self,
        recipe: Recipe,
        data: Data,
        params: Params,
        seed: int,
        *,
        store: CheckpointStore | None = None,
        recorded: int = 0,
        checksums: Mapping[str, str | None] | None = None,
        resumable: bool = True,
        device: str | None = None,
    ) -> None:
        self._recipe, self._data, self._params, self._seed = recipe, data, params, seed
        self._store, self._recorded, self._device = store, recorded, device
        self._resumable = resumable and store is not None
        self._config, self._checksums = digest(params), checksums or {}
        self._trainer: Trainer | None = None
        self._history: list[Metrics] = []
        self._selected_weights: dict[str, Tensor] = {}  # Only with `select: best`.

    @property
    def objective(self) -> Objective:
        """The objective of the trial's sweep."""
        return self._recipe.spec.objective

    @property
    def validation(self) -> Metrics:
        """The metrics that stand for the trial, as far as it has been reported."""
        return self._history[self._selected(self._history[: self._recorded]) - 1]

    def step(self, after_step: AfterStep | None = None) -> Report:
        """The next epoch's report. A mistake in the trial ends it, with a `status`.

        Raises:
            SweepError: If storage fails, which is not the trial's fault.
        """
        try:
            return self.advance(after_step)
        except Diverged as error:
            return {"status": "diverged", "error": str(error)}
        except SweepError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SweepError(f"a worker's disk is full: {error}") from error
            cause = _OUT_OF_MEMORY if isinstance(error, torch.OutOfMemoryError) else error
            message = f"{type(error).__name__}: {cause}"[:_MAX_ERROR]
            return {
                "status": "failed",
                "error": message,
                "traceback": traceback.format_exc()[-MAX_TRACEBACK:],
            }

    def advance(self, after_step: AfterStep | None = None) -> Report:
        """Like `step`, but it lets exceptions through."""
        started = time.perf_counter()
        trainer = self.trainer
        self._recorded = epoch = self._recorded + 1
        if epoch <= len(self._history):
            # The checkpoint is ahead of the ledger, as a shared first stage is.
            replayed: Metrics = self._history[epoch - 1] | {"seconds": 0.0}
            return self._report(epoch, replayed) | {"checksums": {}}
        if self._resumable and self._store and epoch > 2:
            # The driver records an epoch before it asks for the next, so this one is spare.
            with suppress(OSError):
                self._store.delete(epoch_checkpoint(self._config, self._seed, epoch - 2))
        logs = trainer.train_epoch(partial(after_step, epoch) if after_step else None)
        metrics: Metrics = {**trainer.evaluate(), **logs}
        trainer.observe(score_of(metrics, self.objective))
        self._history.append(dict(metrics))  # Without `seconds`, equal states are equal files.
        report = self._report(epoch, metrics)
        if is_complete(self._history, trainer.options, self.objective):
            self._finish(report)
        else:
            if trainer.options.select == "best" and "selected_epoch" not in report:
                self._selected_weights = model_weights(trainer.model)
            report["checksums"] = self._checkpoint(epoch)
        metrics["seconds"] = round(time.perf_counter() - started, 4)
        return report

    @property
    def trainer(self) -> Trainer:
        """Built on first use, from the latest checkpoint that the ledger vouches for."""
        if self._trainer is None:
            self._trainer = self._recipe.trainer(self._data, self._params, self._seed, self._device)
            stage = self._recipe.stage_key(self._params, self._seed)
            own = epoch_checkpoint(self._config, self._seed, self._recorded)
            restored = self._recorded > 0 and self._restore(own)
            if not restored and stage:
                self._restore(stage_checkpoint(stage))
            self._recorded = min(self._recorded, self._trainer.epoch)
        return self._trainer

    def snapshot(self) -> bytes | None:
        """The whole training state, with the metrics of its epochs; None before it has begun."""
        if self._trainer is None:
            return None
        state, selected = self._trainer.state_dict(), self._selected(self._history)
        if selected != len(self._history):
            state |= {_SELECTED + key: value for key, value in self._selected_weights.items()}
            state[_SELECTED_EPOCH] = torch.tensor(selected)
        return pack(state, self._history)

    def resume(self, snapshot: bytes, recorded: int) -> None:
        """Continue from a `snapshot`, of which `recorded` epochs have been reported.

        If the objective has changed and now selects an epoch whose weights were not kept, the
        trial stays where it is.
        """
        state, history = unpack(snapshot)
        if int(state.get(_SELECTED_EPOCH, len(history))) != self._selected(history):
            return
        self.trainer.load_state_dict(state)
        self._history, self._recorded = history, recorded
        if _SELECTED_EPOCH in state:
            kept = (key for key in state if key.startswith(_SELECTED))
            self._selected_weights = {key.removeprefix(_SELECTED): state[key] for key in kept}
        elif self.trainer.options.select == "best":
            self._selected_weights = model_weights(self.trainer.model)

    def _selected(self, history: list[Metrics]) -> int:
        return selected_epoch(history, self.trainer.options, self.objective)

    def _report(self, epoch: int, metrics: Metrics) -> Report:
        report: Report = {"epoch": epoch, "metrics": metrics}
        if (selected := self._selected(self._history[:epoch])) != epoch:
            report["selected_epoch"] = selected
        return report

    def _restore(self, name: str) -> bool:
        """Continue from a checkpoint, if it is the one that the ledger knows."""
        if self._store is None or name not in self._checksums:
            return False
        try:
            content = self._store.read(name)
        except OSError as error:
            raise SweepError(f"cannot read the checkpoint {name}: {error}") from error
        if content is None:
            return False
        if self._checksums[name] is None:
            intact = self._repeats_its_performance(content)
        else:
            intact = checksum(content) == self._checksums[name]
        if intact:
            self.resume(content, self._recorded)
        return intact

    def _repeats_its_performance(self, snapshot: bytes) -> bool:
        """Whether a checkpoint that has no checksum still gives the performance stored in it."""
        trainer = self._recipe.trainer(self._data, self._params, self._seed, self._device)
        try:
            state, history = unpack(snapshot)
            trainer.load_state_dict(state)
            return trainer.evaluate()["performance"] == history[-1]["performance"]
        except (SafetensorError, Diverged, ValueError, LookupError, RuntimeError):
            return False

    def _checkpoint(self, epoch: int) -> dict[str, str]:
        """Write what is kept of this epoch, and return its checksum under its name."""
        trainer, stage = self.trainer, self._recipe.stage_key(self._params, self._seed)
        if self._store is None:
            return {}
        if stage and epoch == trainer.options.warmup_epochs:
            state = trainer.state_dict()
            weights = {k: v for k, v in state.items() if not k.startswith("optimizer.")}
            return self._write(stage_checkpoint(stage), pack(weights, self._history))
        if self._resumable and (snapshot := self.snapshot()):
            return self._write(epoch_checkpoint(self._config, self._seed, epoch), snapshot)
        return {}

    def _finish(self, report: Report) -> None:
        """Complete the last report: go back to the selected epoch, measure it and keep it."""
        trainer = self.trainer
        if "selected_epoch" in report:
            trainer.model.load_state_dict(self._selected_weights)
            trainer.epoch = report["selected_epoch"]
        enforced, report["test"] = final_figures(trainer)
        if "selected_epoch" in report:
            report["enforced"] = enforced
        else:
            report["metrics"] |= enforced
        report["status"], report["checksums"] = "completed", {}
        if self._store is not None:
            name = model_checkpoint(self._config, self._seed)
            report["checksums"] = self._write(name, pack(model_weights(trainer.model)))

    def _write(self, name: str, content: bytes) -> dict[str, str]:
        assert self._store is not None
        try:
            self._store.write(name, content)
        except OSError as error:
            raise SweepError(
                f"cannot write a checkpoint to {self._store.location}: {error.strerror or error}"
            ) from error
        return {name: checksum(content)}

"""One trial, an epoch at a time: train, evaluate, write the checkpoint, then report."""

import errno
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

import torch
from safetensors import SafetensorError

from tune_constraints._planning import Recipe
from tune_constraints._records import Metrics, Params, Report, digest
from tune_constraints._running._weights import model_weights, pack, unpack
from tune_constraints._store import (
    CheckpointStore,
    checksum,
    epoch_checkpoint,
    model_checkpoint,
    stage_checkpoint,
)
from tune_constraints.constraints import CannotEnforce
from tune_constraints.core import Objective, SweepError
from tune_constraints.training import Data, Diverged, Trainer

MAX_TRACEBACK = 20_000
"""The characters of a traceback that the ledger keeps, from its end."""

_MAX_ERROR = 2_000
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

    @property
    def objective(self) -> Objective:
        """The objective of the trial's sweep."""
        return self._recipe.spec.objective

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
            return {"epoch": epoch, "metrics": replayed, "checksums": {}}
        if self._resumable and self._store and epoch > 2:
            # The driver records an epoch before it asks for the next, so this one is spare.
            with suppress(OSError):
                self._store.delete(epoch_checkpoint(self._config, self._seed, epoch - 2))
        logs = trainer.train_epoch(partial(after_step, epoch) if after_step else None)
        metrics: Metrics = {**trainer.evaluate(), **logs}
        report: Report = {"epoch": epoch, "metrics": metrics}
        if epoch == trainer.options.epochs:
            report["status"] = "completed"
            report["test"] = self._finish(metrics)
        self._history.append(dict(metrics))  # Without `seconds`, equal states are equal files.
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
        return pack(self._trainer.state_dict(), self._history) if self._trainer else None

    def resume(self, snapshot: bytes, recorded: int) -> None:
        """Continue from a `snapshot`, of which `recorded` epochs have been reported."""
        state, history = unpack(snapshot)
        self.trainer.load_state_dict(state)
        self._history, self._recorded = history, recorded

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
        if epoch == trainer.options.epochs:
            name = model_checkpoint(self._config, self._seed)
            return self._write(name, pack(model_weights(trainer.model)))
        if stage and epoch == trainer.options.warmup_epochs:
            state = trainer.state_dict()
            weights = {k: v for k, v in state.items() if not k.startswith("optimizer.")}
            return self._write(stage_checkpoint(stage), pack(weights, self._history))
        if self._resumable and (snapshot := self.snapshot()):
            return self._write(epoch_checkpoint(self._config, self._seed, epoch), snapshot)
        return {}

    def _finish(self, validation: Metrics) -> Metrics:
        """Measure on test data, and on both splits with the rules enforced where they can be."""
        trainer = self.trainer
        measured: dict[Literal["validation", "test"], Metrics] = {"validation": validation}
        if "test" in self._data.splits:
            measured["test"] = trainer.evaluate("test")
        with suppress(CannotEnforce):
            for split, metrics in measured.items():
                enforced = trainer.evaluate(split, enforce=True)
                metrics |= {f"enforced_{k}": enforced[k] for k in ("performance", "violation")}
        return measured.get("test", {})

    def _write(self, name: str, content: bytes) -> dict[str, str]:
        assert self._store is not None
        try:
            self._store.write(name, content)
        except OSError as error:
            raise SweepError(
                f"cannot write a checkpoint to {self._store.location}: {error.strerror or error}"
            ) from error
        return {name: checksum(content)}

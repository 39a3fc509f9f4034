"""An epoch of some trials, one or a cohort: train, evaluate, write the checkpoint, then report."""

import errno
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from tune_constraints._records import Report
from tune_constraints._running._final import final_figures
from tune_constraints._running._packing import Packed
from tune_constraints.core import SweepError
from tune_constraints.training import Cohort, Diverged

if TYPE_CHECKING:
    from tune_constraints._running._run import TrialRun

MAX_TRACEBACK = 20_000
"""The characters of a traceback that the ledger keeps, from its end."""

_MAX_ERROR = 2_000
_OUT_OF_MEMORY = (
    "the GPU ran out of memory. Raise train.accumulate, lower train.eval_batch_size, or raise "
    "resources.gpus so that fewer trials share a GPU; then run again with --retry-failed."
)
_OF_ONE_TRIAL = Exception, SystemExit

AfterStep = Callable[[int, int, int], None]
"""Hears the epoch, the steps taken in it and their total, after each training step."""

Outcome = Report | BaseException


class Epochs:
    """Runs one epoch after another, of trials that may change in between.

    Args:
        device: Where they train, if not on their trainers' own.
    """

    def __init__(self, device: str | None = None) -> None:
        self._cohort = Cohort([], device, catch=_OF_ONE_TRIAL)

    @property
    def why_alone(self) -> str | None:
        """Why the trials of the last epoch, if it had several, all took their steps alone."""
        return self._cohort._why_all_alone

    def run(self, runs: Sequence["TrialRun"], after_step: AfterStep | None = None) -> list[Outcome]:
        """Each trial's report on its next epoch, or the error that ended it.

        Raises:
            SweepError: If storage fails, which is no trial's fault.
            torch.OutOfMemoryError: If there are several trials, and they do not fit the GPU.
        """
        started = time.perf_counter()
        outcomes: dict[TrialRun, Outcome] = {}

        def going_on(results: Mapping["TrialRun", Any]) -> dict["TrialRun", Any]:
            """The results that are no errors. The others end their trials."""
            for run, result in results.items():
                if isinstance(result, BaseException):
                    is_too_large = isinstance(result, torch.OutOfMemoryError) and len(runs) > 1
                    if is_too_large or isinstance(result, SweepError):
                        raise result
                    outcomes[run] = result
            return {run: own for run, own in results.items() if not isinstance(own, BaseException)}

        begun = going_on({run: _caught(run.begin_epoch) for run in runs})
        outcomes |= {run: report for run, report in begun.items() if report is not None}
        training = [run for run in begun if run not in outcomes]
        if not training:
            return [outcomes[run] for run in runs]
        heard = after_step and partial(after_step, training[0].trainer.epoch + 1)
        logs = going_on(self._each(training, partial(Cohort.train_epoch, after_step=heard)))
        metrics = going_on(self._each(list(logs), Cohort.evaluate))
        reports = going_on({run: _caught(run.record, metrics[run] | logs[run]) for run in metrics})
        ending = [run for run in reports if run.is_complete]
        # Final states are kept for longer than the others, and so lie apart from them.
        for group in ([run for run in reports if not run.is_complete], ending):
            _write(going_on({run: _caught(run.checkpoint, reports[run]) for run in group}), reports)
        ending = [run for run in ending if run not in outcomes]
        ending = list(going_on({run: _caught(run.go_back_to_selected) for run in ending}))
        figures = going_on(self._each(ending, final_figures))
        kept = {run: _caught(run.complete, reports[run], *figures[run]) for run in figures}
        _write(going_on(kept), reports)
        seconds = round((time.perf_counter() - started) / len(training), 4)
        for report in reports.values():
            report["metrics"]["seconds"] = seconds
        return [outcomes.get(run) or reports[run] for run in runs]

    def _each(
        self, runs: Sequence["TrialRun"], act: Callable[[Cohort], Sequence[Any]]
    ) -> dict["TrialRun", Any]:
        self._cohort.trainers = [run.trainer for run in runs]
        return dict(zip(runs, act(self._cohort), strict=True)) if runs else {}


def as_report(outcome: Outcome) -> Report:
    """A report, in which an error has become a `status`.

    Raises:
        SweepError: If the error is that of a full disk.
    """
    if not isinstance(outcome, BaseException):
        return outcome
    if isinstance(outcome, Diverged):
        return {"status": "diverged", "error": str(outcome)}
    if isinstance(outcome, OSError) and outcome.errno in (errno.ENOSPC, errno.EDQUOT):
        raise SweepError(f"a worker's disk is full: {outcome}") from outcome
    cause = _OUT_OF_MEMORY if isinstance(outcome, torch.OutOfMemoryError) else outcome
    return {
        "status": "failed",
        "error": f"{type(outcome).__name__}: {cause}"[:_MAX_ERROR],
        "traceback": "".join(traceback.format_exception(outcome))[-MAX_TRACEBACK:],
    }


def _caught(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except _OF_ONE_TRIAL as error:
        return error


def _write(
    by_run: Mapping["TrialRun", tuple[str, Packed] | None], reports: Mapping["TrialRun", Report]
) -> None:
    """Write each trial's named file, if it has one, all as one; and name them in the reports."""
    files = {run: file for run, file in by_run.items() if file is not None}
    if not files:
        return
    bundle = next(iter(files)).write(dict(files.values()))
    for run, (name, content) in files.items():
        reports[run]["checksums"][name] = content.checksum
        if bundle:
            reports[run].setdefault("bundles", {})[name] = bundle

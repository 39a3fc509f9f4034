"""The driver's watch over its workers: where each is, how long it takes, and why it died."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tune_constraints.core._records import Report, TrialRecord
from tune_constraints.sweep._group import OpenSweep, SweepGroup
from tune_constraints.sweep._progress import seconds_allowed, usual_if_slow
from tune_constraints.sweep._ray._cluster import live_nodes
from tune_constraints.sweep._ray._internals import kill_actor_of
from tune_constraints.sweep._ray._messages import (
    JOB,
    Assignment,
    Changes,
    Job,
    Result,
    TrialLocation,
    WorkerStatus,
)
from tune_constraints.sweep._ray._stacks import fatal_signal, fetch_stacks
from tune_constraints.sweep._triage import Place
from tune_constraints.trial._run import MAX_TRACEBACK

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0

_FREE_ROWS = 0.25
"""The share of a cohort's rows that must be free for new trials to join. Each joining costs a new
graph, and batches of its own in every step."""

_LONGEST_GAP = 5.0
"""The most that a gap between two looks counts for. In a longer one the driver stood still."""


@dataclass
class _Attempt:
    """One of Tune's trials, which runs one of ours or a cohort, until the end or a lost worker.

    Attributes:
        records: Those of its trials that have not ended.
        rows: How many it began with.
        waited: The seconds since it started or last reported.
        overdue: Whether its worker was killed for passing the time limit.
    """

    trial: Any
    sweep: OpenSweep
    records: list[TrialRecord]
    rows: int
    waited: float = 0.0
    warned: bool = False
    overdue: bool = False


class Workers:
    """Turns what happens to Tune's trials into news for the group of sweeps.

    Ray cannot be told to avoid one GPU. So a worker that finds itself in a benched place declines
    its trial and is parked: it stays there, idle, and the trial goes to another.
    """

    def __init__(self, sweep_group: SweepGroup, worker_status: WorkerStatus) -> None:
        self._sweep_group, self._worker_status = sweep_group, worker_status
        self._attempts: dict[str, _Attempt] = {}
        self._starting: dict[str, Any] = {}
        self._parked: dict[str, tuple[Any, Place]] = {}
        self._lost_nodes: set[str] = set()
        self._noted: set[str] = set()
        self._looked = time.monotonic()

    @property
    def trials(self) -> list[Any]:
        """Tune's trials that have ours to run or a worker to start, oldest first."""
        return [*self._starting.values(), *(each.trial for each in self._attempts.values())]

    def config_for(self, sweep: OpenSweep, records: Sequence[TrialRecord]) -> dict[str, Any]:
        """A `TrialActor`'s config: its job, and for Tune's callbacks the first trial's settings."""
        lead, trials = records[0], [_assignment(sweep, record) for record in records]
        benched = list(self._sweep_group.triage.benched)
        job = Job(sweep.name, trials, benched, _seconds_allowed(sweep, records))
        shown = {"trial": lead.trial, "seed": lead.seed, "first_epoch": lead.epochs + 1}
        return lead.params | shown | {JOB: json.dumps(job)}

    def empty_config(self) -> dict[str, Any]:
        """That of a worker that is only to start."""
        return {"trial": "start", JOB: json.dumps(Job("", [], [], None))}

    def added(self, trial: Any) -> None:
        job = Job.of(trial.config)
        if not job.trials:
            self._starting[trial.trial_id] = trial
            return
        sweep = self._sweep_group.sweeps[job.condition]
        records = [sweep.ledger.trials[each.trial] for each in job.trials]
        self._attempts[trial.trial_id] = _Attempt(trial, sweep, records, len(records))

    def heard(self, trial_id: str, result: Result, room: int) -> bool:
        """Record a result, and say whether its worker is free for another job."""
        if self._starting.pop(trial_id, None):
            return True
        attempt = self._attempts[trial_id]
        sweep, cohorts = attempt.sweep, attempt.sweep.trial_queue.cohorts
        attempt.waited = 0.0
        for note in result.notes:
            self._note(note)
        if result.declined:
            self._parked[trial_id] = attempt.trial, result.declined
            self._give_back(attempt)
            return False
        if result.too_large:
            half = len(attempt.records) // 2
            self._note(f"A cohort ran out of GPU memory, and will have at most {half} trials")
            cohorts.limit(attempt.records[0], half)
            self._give_back(attempt)
            return True

        @cache
        def place() -> Place | None:
            found = self._worker_status.whereabouts(trial_id)
            return found.place if found else None

        if result.unstackable:
            cohorts.limit(attempt.records[0], 1)
        ended = self._sweep_group.report_all(sweep.name, result.reports, place)
        attempt.records = [record for record in attempt.records if record.trial not in ended]
        if not attempt.records or result.unstackable:
            self._give_back(attempt)
            return True
        if attempt.rows > 1:
            self._refill(attempt, ended, room)
        return False

    def _refill(self, attempt: _Attempt, ended: list[str], room: int) -> None:
        """Tell a cohort's worker which trials have ended, and give their rows to others."""
        sweep, joining = attempt.sweep, []
        is_worth_it = len(attempt.records) <= (1 - _FREE_ROWS) * attempt.rows
        if is_worth_it and sweep.trial_queue.cohorts.sizes.mixes_streams:
            joining = self._sweep_group.companions(sweep, attempt.records, room)
            attempt.records += joining
        if ended or joining:
            changes = Changes(ended, [_assignment(sweep, record) for record in joining])
            self._worker_status.change(attempt.trial.trial_id, changes)

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            logger.info("%s", text)

    def _give_back(self, attempt: _Attempt) -> None:
        """Forget the attempt, and let any trials that it still has continue elsewhere."""
        self._attempts.pop(attempt.trial.trial_id, None)
        self._worker_status.take_whereabouts(attempt.trial.trial_id)
        for record in reversed(attempt.records):
            attempt.sweep.trial_queue.requeue(record.trial)

    def died(self, trial: Any) -> None:
        """Tune has lost the trial's worker, perhaps because `look` killed it."""
        self._starting.pop(trial.trial_id, None)
        attempt = self._attempts.pop(trial.trial_id, None)
        if attempt is None:
            return
        if attempt.rows > 1:
            cause = "ran out of time" if attempt.overdue else "lost its worker"
            first, others = attempt.sweep.name_of(attempt.records[0]), len(attempt.records) - 1
            logger.info(
                "The cohort of %s and %d more %s, and goes on in halves", first, others, cause
            )
            attempt.sweep.trial_queue.cohorts.halve(attempt.records)
            self._give_back(attempt)
            return
        sweep, record = attempt.sweep, attempt.records[0]
        found = self._worker_status.take_whereabouts(trial.trial_id)
        cause, details = _cause_of_death(found)
        failure: Report | None
        if attempt.overdue:
            limit = sweep.plan.spec.search.trial_time_limit
            error = f"it ran longer than search.trial_time_limit, {limit:g} s"
            failure = {"status": "failed", "error": error, "traceback": details or error}
        else:
            failure = sweep.trial_queue.worker_died(record.trial, cause, details or error_of(trial))
        if failure:
            if found:
                failure |= {"node": found.place.node, "device": found.device}
            self._sweep_group.report(
                sweep.name, record.trial, failure, lambda: found and found.place
            )

    def is_parked(self, trial_id: str) -> bool:
        return trial_id in self._parked

    def unpark(self) -> list[Any]:
        """Placeholder trials whose GPU is no longer excluded, for Tune to stop."""
        if not self._parked:
            return []
        benched = set() if self._sweep_group.done else self._sweep_group.triage.benched
        free = [
            trial_id
            for trial_id, (_, place) in self._parked.items()
            if place not in benched or place.node_id in self._lost_nodes
        ]
        return [self._parked.pop(trial_id)[0] for trial_id in free]

    def look(self) -> None:
        """End the trials that have passed their time limit, and warn of slow ones."""
        gap = time.monotonic() - self._looked
        if gap < _LOOK_SECONDS:
            return
        self._looked += gap
        if self._parked:  # Ray would move a lost node's reservations to good GPUs.
            self._lost_nodes = {place.node_id for _, place in self._parked.values()} - _alive()
        for attempt in self._attempts.values():
            if attempt.trial.status == "RUNNING" and not attempt.overdue:
                self._check_pace(attempt)
                attempt.waited += min(gap, _LONGEST_GAP)

    def _check_pace(self, attempt: _Attempt) -> None:
        sweep, record = attempt.sweep, attempt.records[0]
        allowed, share = _seconds_allowed(sweep, attempt.records), 1 / len(attempt.records)
        if allowed is not None and attempt.waited > allowed + _LOOK_SECONDS:
            attempt.overdue = True
            kill_actor_of(attempt.trial)
        elif not attempt.warned and (usual := usual_if_slow(sweep, record, share * attempt.waited)):
            attempt.warned = True
            found = self._worker_status.whereabouts(attempt.trial.trial_id)
            logger.warning(
                "Trial %s has been in epoch %d for %.0f s%s, where its peers take %.1f s.%s",
                sweep.name_of(record),
                record.epochs + 1,
                attempt.waited,
                f" on {found.place}" if found else "",
                usual,
                " If it hangs, search.trial_time_limit would end it." if allowed is None else "",
            )


def _assignment(sweep: OpenSweep, record: TrialRecord) -> Assignment:
    known = sweep.trial_queue.checksums(record), sweep.trial_queue.bundles(record)
    return Assignment(record.trial, record.params, record.seed, record.epochs, *known)


def _seconds_allowed(sweep: OpenSweep, records: Sequence[TrialRecord]) -> float | None:
    """A cohort's time is shared out evenly among its trials."""
    each = [own for record in records if (own := seconds_allowed(sweep, record)) is not None]
    return len(each) * min(each) if each else None


def _alive() -> set[str]:
    return {node["NodeID"] for node in live_nodes()}


def _cause_of_death(found: TrialLocation | None) -> tuple[str, str]:
    """The cause in a few words, and the worker's stacks if it left any."""
    if found is None:
        return "before the trial began", ""
    stacks = fetch_stacks(found.place.node_id, found.stack_file)
    if stacks is None:
        alive = found.place.node_id in _alive()
        return "its node did not say why" if alive else "its node was lost", ""
    cause = fatal_signal(stacks) or "killed, perhaps for lack of memory"
    return cause, stacks[-MAX_TRACEBACK:]


def error_of(trial: Any) -> str:
    """Ray's account. `trial.get_error()` looks where Tune copies it only later, and gives None."""
    try:
        return Path(trial.error_file).read_text(errors="replace")[-MAX_TRACEBACK:]
    except OSError:
        return ""

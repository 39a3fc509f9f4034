"""The driver's watch over its workers: where each is, how long it takes, and why it died."""

import json
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune_constraints._ray._board import Board, Whereabouts
from tune_constraints._ray._cluster import live_nodes
from tune_constraints._ray._internals import kill_actor_of
from tune_constraints._ray._stacks import fatal_signal, fetch_stacks
from tune_constraints._ray._trainable import (
    CHECKSUMS,
    CONDITION,
    DECLINED,
    ORDERS,
    Orders,
    report_of,
)
from tune_constraints._records import Report, TrialRecord
from tune_constraints._running import MAX_TRACEBACK
from tune_constraints._search import OpenSweep, Place, Rota, seconds_allowed, usual_if_slow

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0

_LONGEST_GAP = 5.0
"""The most that a gap between two looks counts for. In a longer one the driver stood still."""


@dataclass
class _Attempt:
    """One of Tune's trials, which runs one of ours until it ends or its worker is lost.

    Attributes:
        waited: The seconds since it started or last reported.
        overdue: Whether its worker was killed for passing the time limit.
    """

    trial: Any
    sweep: OpenSweep
    record: TrialRecord
    waited: float = 0.0
    warned: bool = False
    overdue: bool = False


class Workers:
    """Turns what happens to Tune's trials into news for the rota.

    Ray cannot be told to avoid one GPU. So a worker that finds itself in a benched place declines
    its trial and is parked: it stays there, idle, and the trial goes to another.
    """

    def __init__(self, rota: Rota, board: Board) -> None:
        self._rota, self._board = rota, board
        self._attempts: dict[str, _Attempt] = {}
        self._parked: dict[str, tuple[Any, Place]] = {}
        self._lost_nodes: set[str] = set()
        self._looked = time.monotonic()

    @property
    def trials(self) -> list[Any]:
        """Tune's trials that have one of ours to run, oldest first."""
        return [attempt.trial for attempt in self._attempts.values()]

    def config_for(self, sweep: OpenSweep, record: TrialRecord) -> dict[str, Any]:
        """What a `TrialActor` needs to run the trial."""
        config = {"trial": record.trial, "seed": record.seed, "first_epoch": record.epochs + 1}
        if sweep.name:
            config[CONDITION] = sweep.name
        orders = Orders(list(self._rota.triage.benched), seconds_allowed(sweep, record))
        config[CHECKSUMS] = json.dumps(sweep.conductor.checksums(record))
        config[ORDERS] = json.dumps(orders)
        return record.params | config

    def added(self, trial: Any) -> None:
        name, ours = identity(trial)
        sweep = self._rota.sweeps[name]
        self._attempts[trial.trial_id] = _Attempt(trial, sweep, sweep.ledger.trials[ours])

    def heard(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Record a result, and say whether its worker is free for another trial."""
        attempt = self._attempts[trial_id]
        sweep, record = attempt.sweep, attempt.record
        attempt.waited = 0.0
        if DECLINED in result:
            del self._attempts[trial_id]
            self._board.take_whereabouts(trial_id)
            self._parked[trial_id] = attempt.trial, Place(*json.loads(result[DECLINED]))
            sweep.conductor.requeue(record.trial)
            return False

        def place() -> Place | None:
            found = self._board.take_whereabouts(trial_id)
            return found.place if found else None

        ended = self._rota.report(sweep.name, record.trial, report_of(result), place)
        if ended:
            del self._attempts[trial_id]
        return ended

    def died(self, trial: Any) -> None:
        """Tune has lost the trial's worker, perhaps because `look` killed it."""
        attempt = self._attempts.pop(trial.trial_id, None)
        if attempt is None:
            return
        sweep, record = attempt.sweep, attempt.record
        found = self._board.take_whereabouts(trial.trial_id)
        cause, details = _cause_of_death(found)
        failure: Report | None
        if attempt.overdue:
            limit = sweep.plan.spec.search.trial_time_limit
            error = f"it ran longer than search.trial_time_limit, {limit:g} s"
            failure = {"status": "failed", "error": error, "traceback": details or error}
        else:
            failure = sweep.conductor.worker_died(record.trial, cause, details or error_of(trial))
        if failure:
            if found:
                failure |= {"node": found.place.node, "device": found.device}
            self._rota.report(sweep.name, record.trial, failure, lambda: found and found.place)

    def is_parked(self, trial_id: str) -> bool:
        return trial_id in self._parked

    def unpark(self) -> list[Any]:
        """The parked trials that have nothing left to guard, for Tune to stop."""
        if not self._parked:
            return []
        benched = set() if self._rota.done else self._rota.triage.benched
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
        sweep, record = attempt.sweep, attempt.record
        allowed = seconds_allowed(sweep, record)
        if allowed is not None and attempt.waited > allowed + _LOOK_SECONDS:
            attempt.overdue = True
            kill_actor_of(attempt.trial)
        elif not attempt.warned and (usual := usual_if_slow(sweep, record, attempt.waited)):
            attempt.warned = True
            found = self._board.whereabouts(attempt.trial.trial_id)
            logger.warning(
                "Trial %s has been in epoch %d for %.0f s%s, where its peers take %.1f s.%s",
                sweep.name_of(record),
                record.epochs + 1,
                attempt.waited,
                f" on {found.place}" if found else "",
                usual,
                " If it hangs, search.trial_time_limit would end it." if allowed is None else "",
            )


def identity(trial: Any) -> tuple[str, str]:
    """The name of a Tune trial's sweep, and its id there."""
    return trial.config.get(CONDITION, ""), trial.config["trial"]


def _alive() -> set[str]:
    return {node["NodeID"] for node in live_nodes()}


def _cause_of_death(found: Whereabouts | None) -> tuple[str, str]:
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

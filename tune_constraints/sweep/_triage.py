"""Whether a failure is the trial's fault, or that of the hardware it ran on.

A broken GPU fails trials in seconds, so it would be given, and would fail, most of a sweep. Where
there is other hardware, a failure is therefore held back from the ledger until its cause is known:

- If a later trial succeeds in the same place, the failure is recorded, and nothing runs twice.
- If failures pile up there, or nothing else is left to run, the place is excluded and those trials
  are retried elsewhere. If they succeed, it stays excluded. If they fail again, it is used again.

A place is a GPU or a node. A trial succeeds, or "ends well", if it completes or is pruned.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tune_constraints.core import SweepError
from tune_constraints.core._records import Report

logger = logging.getLogger(__name__)

SPARE_FAILURES = 2
"""A place is excluded when it has this many more first failures than it has workers.

A cohort whose trials all fail at once counts as one.
"""

SUCCESSES_ELSEWHERE = 2
"""How many of those must succeed elsewhere for the place to stay excluded. One may be chance."""

MOST_PLACES = 4
"""In how many places a sweep's last trials are tried, if none of them is known to work."""

CUDA_ERRORS_IN_A_ROW = 5
"""The sweep stops if its only GPU fails so many trials in a row with an error of its own."""


class Place(NamedTuple):
    """One GPU of a node, or the whole node for trials that use none."""

    node_id: str
    node: str
    gpu: str | None = None

    def __str__(self) -> str:
        return f"the node {self.node}" if self.gpu is None else f"GPU {self.gpu} of {self.node}"


@dataclass
class _PlaceHistory:
    """The successes and failures in one place.

    Attributes:
        worked: Whether it has ended a trial well, and has not been excluded since.
        last_success: When it last ended a trial well, by the triage's clock.
        held: The failures that are held back, by trial.
        retrying: The trials that failed there and are being retried elsewhere, with their errors.
        succeeded_elsewhere: The trials that failed only there, with their errors.
        cuda_errors: How many trials in a row have failed there with an error of the GPU's.
    """

    worked: bool = False
    last_success: int = -1
    held: dict[str, Report] = field(default_factory=dict)
    retrying: dict[str, str] = field(default_factory=dict)
    succeeded_elsewhere: dict[str, str] = field(default_factory=dict)
    cuda_errors: int = 0


class Triage:
    """Decides for each failure whether to record it or to run the trial again elsewhere.

    Trials go by their names within the whole run. What it learns lasts for this run only.

    Args:
        record: Records a trial's failure.
        requeue: Lets a trial continue from its checkpoint.

    Attributes:
        excluded: The places that must be given no trial.
        slots_without: How many workers the cluster could hold without the given places.
    """

    def __init__(
        self, record: Callable[[str, Report], None], requeue: Callable[[str], None]
    ) -> None:
        self._record, self._requeue = record, requeue
        self._histories: dict[Place, _PlaceHistory] = defaultdict(_PlaceHistory)
        self._failed_in: dict[str, dict[Place, Report]] = defaultdict(dict)
        self._clock = count()
        self._last_event: dict[str, int] = {}  # When each trial was handed out or, if held, failed.
        self._broken: set[Place] = set()
        self.excluded: set[Place] = set()
        self.slots_without: Callable[[Collection[Place]], int] = lambda places: 0

    def handed_out(self, trial: str) -> None:
        """A trial is about to start or continue."""
        self._last_event[trial] = next(self._clock)

    def failed(self, reports: Mapping[str, Report], place: Place | None) -> None:
        """A worker's trials have all failed or diverged. Each is recorded or requeued, in time."""
        if place is None:
            for trial, report in reports.items():
                self._record_failure(trial, report)
            return
        history, now = self._histories[place], next(self._clock)
        for trial, report in reports.items():
            self._failed_in[trial][place] = history.held[trial] = report
            self._last_event[trial] = now
        alone = not self._can_spare(place)
        slots = self.slots_without(()) - self.slots_without({place})
        if (
            alone
            or place in self.excluded
            or self._first_failures(history) >= slots + SPARE_FAILURES
        ):
            self._retry_elsewhere(place)
        if alone and not (place in self.excluded or place.gpu is None or self._suspects):
            self._stop_if_only_gpu_is_broken(place, report.get("error", ""))

    def failed_by_itself(self, trial: str) -> None:
        """A trial's failure has been recorded, as the others of its cohort went on."""
        self._resolve_retries(trial, ended_well=False)

    def ended_well(self, trial: str, place: Place | None) -> None:
        """A trial has completed or been pruned."""
        if place is not None and place not in self.excluded:
            history = self._histories[place]
            history.worked, history.succeeded_elsewhere, history.cuda_errors = True, {}, 0
            history.last_success = next(self._clock)
            for other in list(history.held):
                # One that began before the failure may have been nearly done when the GPU broke.
                if self._last_event[other] < self._last_event[trial]:
                    self._record_failure(other, history.held.pop(other))
        self._resolve_retries(trial, ended_well=True)

    def exclude_broken(self, places: Collection[Place]) -> None:
        """Exclude places that are known to be broken, with no need of a failure."""
        self._broken.update(places)
        self.excluded.update(places)

    def readmit_if_needed(self) -> None:
        """If no other node is left to retry trials on, use the suspect places again."""
        if self.excluded and not self.slots_without(self.excluded):
            self.excluded.intersection_update(self._broken)

    def retry_held(self) -> bool:
        """Retry or record held failures, as nothing else can run. Returns whether any was."""
        before = self._count_held()
        places = [place for place, history in self._histories.items() if history.held]
        for place in places:
            history = self._histories[place]
            if not self._first_failures(history):  # Only trials that had already failed elsewhere.
                for trial in list(history.held):
                    if history.worked or len(self._failed_in[trial]) >= MOST_PLACES:
                        self._record_failure(trial, history.held.pop(trial))
            if history.held:
                self._retry_elsewhere(place)
        return self._count_held() < before

    @property
    def _suspects(self) -> set[Place]:
        """The excluded places that are not yet known to be broken."""
        return self.excluded - self._broken

    def _count_held(self) -> int:
        return sum(len(history.held) for history in self._histories.values())

    def _first_failures(self, history: _PlaceHistory) -> int:
        return len({self._last_event[t] for t in history.held if len(self._failed_in[t]) == 1})

    def _can_spare(self, place: Place) -> bool:
        return self.slots_without(self.excluded | {place}) > 0

    def _retry_elsewhere(self, place: Place) -> None:
        """Exclude the place and requeue its failures, or record them if there is no other."""
        history = self._histories[place]
        if place not in self.excluded and not self._can_spare(place):
            for trial in list(history.held):
                # A first failure can wait for a suspect, which may be the one that works.
                if len(self._failed_in[trial]) > 1 or not self._suspects:
                    self._record_failure(trial, history.held.pop(trial))
            return
        held, history.held = history.held, {}
        logger.info("Trying %s again elsewhere, in case %s is at fault", ", ".join(held), place)
        self.excluded.add(place)
        history.worked = False
        for trial, report in held.items():
            history.retrying[trial] = report.get("error", "")
            self._requeue(trial)

    def _record_failure(self, trial: str, report: Report) -> None:
        """Record the failure. If the trial has several, take that of the most reliable place."""
        failures = self._failed_in.get(trial, {})
        if len(failures) > 1:
            report = failures[
                max(reversed(failures), key=lambda p: self._reliability(p, failures[p]))
            ]
        self._record(trial, report)
        self._resolve_retries(trial, ended_well=False)

    def _reliability(self, place: Place, report: Report) -> tuple[bool, int]:
        return not _is_gpu_error(report.get("error", "")), self._histories[place].last_success

    def _resolve_retries(self, trial: str, ended_well: bool) -> None:
        """Update the places in which the trial failed earlier with its final outcome."""
        self._last_event.pop(trial, None)
        for place in self._failed_in.pop(trial, ()):
            history = self._histories[place]
            if trial in history.retrying and place not in self._broken:
                error = history.retrying.pop(trial)
                if ended_well:
                    history.succeeded_elsewhere[trial] = error
                self._update_exclusion(place)

    def _update_exclusion(self, place: Place) -> None:
        history = self._histories[place]
        trials, errors = (
            " and ".join(history.succeeded_elsewhere),
            list(history.succeeded_elsewhere.values()),
        )
        if len(history.succeeded_elsewhere) >= SUCCESSES_ELSEWHERE:
            self._broken.add(place)
            logger.warning(
                "This run no longer uses %s: %s failed there and ended well elsewhere. Have it "
                "checked. Its error was: %s",
                place,
                trials,
                errors[-1],
            )
        elif not history.retrying:
            self.excluded.discard(place)
            if errors:
                logger.warning(
                    "%s failed on %s and ended well elsewhere. Its error was: %s",
                    trials,
                    place,
                    errors[-1],
                )

    def _stop_if_only_gpu_is_broken(self, place: Place, error: str) -> None:
        """With no other GPU to retry on, only the error's text can show that the GPU is broken."""
        history = self._histories[place]
        history.cuda_errors = history.cuda_errors + 1 if _is_gpu_error(error) else 0
        if history.cuda_errors >= CUDA_ERRORS_IN_A_ROW:
            raise SweepError(
                f"{history.cuda_errors} trials in a row failed on {place} with a CUDA error, and "
                "there is no other GPU to try, so the sweep has stopped. Have the GPU checked, "
                f"and run the sweep again with --retry-failed.\n{error}"
            )


def _is_gpu_error(error: str) -> bool:
    return "CUDA error" in error and "device-side assert" not in error

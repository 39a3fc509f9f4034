"""Whether a failure is the trial's fault, or that of the hardware it ran on.

A broken GPU fails trials in seconds, so it would be given, and would fail, most of a sweep. Where
there is other hardware, a failure is therefore held back from the ledger until there is evidence:

- If a later trial ends well in the same place, the failure stands, and nothing runs twice.
- If failures pile up there, or nothing else is left to run, the place is benched and those trials
  get a second opinion elsewhere. If they end well, it stays out. If they fail again, it returns.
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
"""A place is benched when it holds so many more first failures than it has workers.

A cohort whose trials all fail at once counts as one.
"""

WITNESSES = 2
"""How many of those must end well elsewhere for the place to stay out. One may be chance."""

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
class _Case:
    """What speaks for and against one place.

    Attributes:
        worked: Whether it has ended a trial well, and has not been benched since.
        last_success: When it last ended a trial well, by the triage's clock.
        held: The failures that are held back, by trial.
        referred: The trials that failed there and await a second opinion, with their errors.
        witnesses: The trials that failed there and ended well elsewhere, with their errors.
        cuda_errors: How many trials in a row have failed there with an error of the GPU's.
    """

    worked: bool = False
    last_success: int = -1
    held: dict[str, Report] = field(default_factory=dict)
    referred: dict[str, str] = field(default_factory=dict)
    witnesses: dict[str, str] = field(default_factory=dict)
    cuda_errors: int = 0


class Triage:
    """Decides for each failure whether to record it or to run the trial again elsewhere.

    Trials go by their names within the whole run. What it learns lasts for this run only.

    Args:
        record: Records a trial's failure.
        requeue: Lets a trial continue from its checkpoint.

    Attributes:
        benched: The places that must be given no trial.
        slots_without: How many workers the cluster could hold without the given places.
    """

    def __init__(
        self, record: Callable[[str, Report], None], requeue: Callable[[str], None]
    ) -> None:
        self._record, self._requeue = record, requeue
        self._cases: dict[Place, _Case] = defaultdict(_Case)
        self._failed_in: dict[str, dict[Place, Report]] = defaultdict(dict)
        self._clock = count()
        self._last_event: dict[str, int] = {}  # When each trial was handed out or, if held, failed.
        self._broken: set[Place] = set()
        self.benched: set[Place] = set()
        self.slots_without: Callable[[Collection[Place]], int] = lambda places: 0

    def handed_out(self, trial: str) -> None:
        """A trial is about to start or continue."""
        self._last_event[trial] = next(self._clock)

    def failed(self, reports: Mapping[str, Report], place: Place | None) -> None:
        """A worker's trials have all failed or diverged. Each is recorded or requeued, in time."""
        if place is None:
            for trial, report in reports.items():
                self._uphold(trial, report)
            return
        case, now = self._cases[place], next(self._clock)
        for trial, report in reports.items():
            self._failed_in[trial][place] = case.held[trial] = report
            self._last_event[trial] = now
        alone = not self._can_spare(place)
        slots = self.slots_without(()) - self.slots_without({place})
        if alone or place in self.benched or self._first_failures(case) >= slots + SPARE_FAILURES:
            self._refer(place)
        if alone and not (place in self.benched or place.gpu is None or self._suspects):
            self._stop_if_only_gpu_is_broken(place, report.get("error", ""))

    def failed_by_itself(self, trial: str) -> None:
        """A trial's failure has been recorded, as the others of its cohort went on."""
        self._close(trial, ended_well=False)

    def ended_well(self, trial: str, place: Place | None) -> None:
        """A trial has completed or been pruned."""
        if place is not None and place not in self.benched:
            case = self._cases[place]
            case.worked, case.witnesses, case.cuda_errors = True, {}, 0
            case.last_success = next(self._clock)
            for other in list(case.held):
                # One that began before the failure may have been nearly done when the GPU broke.
                if self._last_event[other] < self._last_event[trial]:
                    self._uphold(other, case.held.pop(other))
        self._close(trial, ended_well=True)

    def rule_out(self, places: Collection[Place]) -> None:
        """Bench places that are known to be broken, with no need of a failure."""
        self._broken.update(places)
        self.benched.update(places)

    def recall_if_needed(self) -> None:
        """If the nodes that were to give a second opinion have gone, use the suspects again."""
        if self.benched and not self.slots_without(self.benched):
            self.benched.intersection_update(self._broken)

    def refer_held(self) -> bool:
        """Stop waiting for evidence, as there is nothing else to run. Says if a trial moved on."""
        before = self._count_held()
        places = [place for place, case in self._cases.items() if case.held]
        for place in places:
            case = self._cases[place]
            if not self._first_failures(case):  # Only trials that had already failed elsewhere.
                for trial in list(case.held):
                    if case.worked or len(self._failed_in[trial]) >= MOST_PLACES:
                        self._uphold(trial, case.held.pop(trial))
            if case.held:
                self._refer(place)
        return self._count_held() < before

    @property
    def _suspects(self) -> set[Place]:
        """The benched places that may yet return."""
        return self.benched - self._broken

    def _count_held(self) -> int:
        return sum(len(case.held) for case in self._cases.values())

    def _first_failures(self, case: _Case) -> int:
        return len({self._last_event[t] for t in case.held if len(self._failed_in[t]) == 1})

    def _can_spare(self, place: Place) -> bool:
        return self.slots_without(self.benched | {place}) > 0

    def _refer(self, place: Place) -> None:
        """Bench the place and requeue its failures. With nowhere else to try them, they stand."""
        case = self._cases[place]
        if place not in self.benched and not self._can_spare(place):
            for trial in list(case.held):
                # A first failure can wait for a suspect, which may be the one that works.
                if len(self._failed_in[trial]) > 1 or not self._suspects:
                    self._uphold(trial, case.held.pop(trial))
            return
        held, case.held = case.held, {}
        logger.info("Trying %s again elsewhere, in case %s is at fault", ", ".join(held), place)
        self.benched.add(place)
        case.worked = False
        for trial, report in held.items():
            case.referred[trial] = report.get("error", "")
            self._requeue(trial)

    def _uphold(self, trial: str, report: Report) -> None:
        """Record the failure. Of a trial's several, the one from the soundest place tells most."""
        failures = self._failed_in.get(trial, {})
        if len(failures) > 1:
            report = failures[max(reversed(failures), key=lambda p: self._trust(p, failures[p]))]
        self._record(trial, report)
        self._close(trial, ended_well=False)

    def _trust(self, place: Place, report: Report) -> tuple[bool, int]:
        return not _is_of_the_gpu(report.get("error", "")), self._cases[place].last_success

    def _close(self, trial: str, ended_well: bool) -> None:
        """Give the trial's outcome to the places that referred it."""
        self._last_event.pop(trial, None)
        for place in self._failed_in.pop(trial, ()):
            case = self._cases[place]
            if trial in case.referred and place not in self._broken:
                error = case.referred.pop(trial)
                if ended_well:
                    case.witnesses[trial] = error
                self._judge(place)

    def _judge(self, place: Place) -> None:
        case = self._cases[place]
        trials, errors = " and ".join(case.witnesses), list(case.witnesses.values())
        if len(case.witnesses) >= WITNESSES:
            self._broken.add(place)
            logger.warning(
                "This run no longer uses %s: %s failed there and ended well elsewhere. Have it "
                "checked. Its error was: %s",
                place,
                trials,
                errors[-1],
            )
        elif not case.referred:
            self.benched.discard(place)
            if errors:
                logger.warning(
                    "%s failed on %s and ended well elsewhere. Its error was: %s",
                    trials,
                    place,
                    errors[-1],
                )

    def _stop_if_only_gpu_is_broken(self, place: Place, error: str) -> None:
        """With no second opinion to be had, only the error can tell."""
        case = self._cases[place]
        case.cuda_errors = case.cuda_errors + 1 if _is_of_the_gpu(error) else 0
        if case.cuda_errors >= CUDA_ERRORS_IN_A_ROW:
            raise SweepError(
                f"{case.cuda_errors} trials in a row failed on {place} with a CUDA error, and "
                "there is no other GPU to try, so the sweep has stopped. Have the GPU checked, "
                f"and run the sweep again with --retry-failed.\n{error}"
            )


def _is_of_the_gpu(error: str) -> bool:
    return "CUDA error" in error and "device-side assert" not in error

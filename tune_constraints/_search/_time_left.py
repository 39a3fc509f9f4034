"""How long a run will still take, if its trials go on as they have so far."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from tune_constraints._records import TrialRecord
from tune_constraints._search._rota import OpenSweep
from tune_constraints._store import EpochProgress

_RECENT = 100
"""How many of a sweep's latest trials set its pace, which changes as ASHA's rungs fill."""


def seconds_left(
    sweeps: Sequence[OpenSweep], live: Mapping[str, EpochProgress], room: int
) -> float | None:
    """The time for all that is left when `room` trials run at once; None if nothing was timed.

    A condition that has not begun takes the others' time for each example.
    """
    timed = {sweep: pace for sweep in sweeps if (pace := _epoch_seconds(sweep, live))}
    if not timed:
        return None
    per_example = sum(timed.values()) / sum(sweep.examples for sweep in timed)
    work = longest = 0.0
    for sweep in sweeps:
        pace = timed.get(sweep, per_example * sweep.examples)
        for trials, epochs in _epochs_left(sweep, live):
            work += trials * epochs * pace
            if trials:
                longest = max(longest, epochs * pace)
    return max(work / room, longest)


def _recent(sweep: OpenSweep) -> list[TrialRecord]:
    return list(sweep.ledger.trials.values())[-_RECENT:]


def _epoch_seconds(sweep: OpenSweep, live: Mapping[str, EpochProgress]) -> float | None:
    """The mean time of an epoch: of recorded ones, or else of those under way, projected."""
    # An epoch of a shared first stage is recorded with no time.
    times = [s for r in _recent(sweep) for metrics in r.history if (s := metrics.get("seconds"))]
    if not times:
        begun = (live.get(sweep.name_of(r)) for r in sweep.conductor.running.values())
        times = [now.seconds * now.steps / now.step for now in begun if now]
    return fmean(times) if times else None


def _epochs_left(
    sweep: OpenSweep, live: Mapping[str, EpochProgress]
) -> Iterator[tuple[int, float]]:
    """Numbers of trials, each with the epochs that one of them is expected to need yet."""
    full, records = sweep.plan.spec.train.epochs, sweep.ledger.trials.values()
    ended = [r.epochs for r in _recent(sweep) if r.finished and r.stage == "search"]

    def last_epoch(done: int) -> float:
        """Where the search trials ended that got beyond `done` epochs."""
        return fmean([epochs for epochs in ended if epochs > done] or [full])

    for record in records:
        if not record.finished:
            last = last_epoch(record.epochs) if record.stage == "search" else full
            now = live.get(sweep.name_of(record))
            begun = now.step / now.steps if now and now.epoch == record.epochs + 1 else 0
            yield 1, last - record.epochs - begun
    to_search = sweep.search.planned - sum(record.stage == "search" for record in records)
    yield to_search, last_epoch(0)
    yield sweep.total - len(records) - to_search, full

"""What the driver and a worker tell each other. It travels as JSON, which Tune does not flatten."""

import json
from typing import Any, NamedTuple

from tune_constraints._records import Params, Report
from tune_constraints._search import Place

JOB = "ledger_job"
"""The key of a Tune trial's config that holds its `Job`. Only a sweep's driver gives one."""

RESULT = "ledger_report"
"""The key of one of Tune's results that holds a `Result`."""


class Assignment(NamedTuple):
    """A trial to run, with what the ledger has of its epochs and its checkpoints."""

    trial: str
    params: Params
    seed: int
    recorded: int
    checksums: dict[str, str | None]
    bundles: dict[str, str]


class Job(NamedTuple):
    """One trial or a cohort, of the sweep or of one of its conditions.

    Attributes:
        benched: Where it must not run.
        seconds: For how long it may; None is for ever.
    """

    condition: str
    trials: list[Assignment]
    benched: list[Place]
    seconds: float | None

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Job":
        condition, trials, benched, seconds = json.loads(config[JOB])
        trials = [Assignment(*each) for each in trials]
        return cls(condition, trials, [Place(*each) for each in benched], seconds)


class Changes(NamedTuple):
    """The trials that leave a cohort before its next epoch, and those that take their rows."""

    leaving: list[str]
    joining: list[Assignment]

    @classmethod
    def of(cls, text: str) -> "Changes":
        leaving, joining = json.loads(text)
        return cls(leaving, [Assignment(*each) for each in joining])


class Result(NamedTuple):
    """What came of an epoch of a job.

    Attributes:
        reports: On each trial, by its id. There are none if the epoch did not take place.
        notes: What the engine said of a slower way that it had to take.
        halt: Why the sweep must stop, such as a full disk.
        declined: The benched place in which the worker found itself.
        too_large: Whether the cohort ran out of the GPU's memory.
        unstackable: Whether the cohort's trials all had to take their steps alone.
    """

    reports: dict[str, Report] = {}
    notes: list[str] = []
    halt: str | None = None
    declined: Place | None = None
    too_large: bool = False
    unstackable: bool = False

    @classmethod
    def of(cls, result: dict[str, Any]) -> "Result":
        found = cls(*json.loads(result[RESULT]))
        return found._replace(declined=found.declined and Place(*found.declined))

    @property
    def report(self) -> Report:
        """That of a job of one trial."""
        (report,) = self.reports.values()
        return report

"""The live display on standard error; plain lines when that is not a terminal."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from tune_constraints._records import Measured, TrialRecord, is_ranked, score_of
from tune_constraints._search import Observer
from tune_constraints._spec import SweepSpec

_LEADERS_SHOWN = 5
_RUNNING_SHOWN = 6
_QUIET_SECONDS = 10


class Display(Observer):
    """Shows a sweep while it is entered. Without a `spec` it shows only the loading."""

    def __init__(self, spec: SweepSpec | None = None) -> None:
        self._spec, self._console = spec, Console(stderr=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        self._bars = Progress(*columns, TimeElapsedColumn(), console=self._console)
        self._tasks: dict[str, TaskID] = {}
        self._counts: Counter[str] = Counter()
        self._leaders: list[tuple[float, TrialRecord]] = []
        self._running: Sequence[TrialRecord] = ()
        self._total, self._last_line_at = 0, 0.0
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def progress(self, description: str, done: int, total: int) -> None:
        self._advance(description, done, total)
        if done == total or time.monotonic() - self._last_line_at > _QUIET_SECONDS:
            self._plain(f"{description}: {done:,} of {total:,}")

    def begin(self, records: Sequence[TrialRecord], total: int) -> None:
        self._total = total
        for record in records:
            if record.finished:
                self._count(record)
        self._advance("Trials", self._counts.total(), total)
        self._plain(f"Running {total - self._counts.total()} trials")

    def expect(self, total: int) -> None:
        self._total = total

    def running(self, records: Sequence[TrialRecord]) -> None:
        self._running = records

    def finished(self, record: TrialRecord) -> None:
        self._count(record)
        self._advance("Trials", self._counts.total(), self._total)
        line = (
            f"[{self._counts.total()}/{self._total}] {record.trial} {record.cell}: {record.status}"
        )
        if record.error:
            line += f" ({record.error.splitlines()[0][:200]!r})"
        elif record.history:
            line += f" at epoch {record.epochs}, score {self._score(record):.4f}"
        if self._leaders:
            line += f"; best {self._leaders[0][0]:.4f} ({self._leaders[0][1].trial})"
        self._plain(line)

    def _score(self, record: TrialRecord) -> float:
        assert self._spec is not None
        return score_of(record.history[-1], self._spec.objective)

    def _count(self, record: TrialRecord) -> None:
        self._counts[record.status] += 1
        if is_ranked(record) and record.stage == "search":
            entries = [*self._leaders, (self._score(record), record)]
            self._leaders = sorted(entries, key=lambda entry: -entry[0])[:_LEADERS_SHOWN]

    def _advance(self, description: str, done: int, total: int) -> None:
        if description not in self._tasks:
            self._tasks[description] = self._bars.add_task(description)
        self._bars.update(self._tasks[description], completed=done, total=total)

    def _plain(self, line: str) -> None:
        if not self._console.is_terminal:
            self._last_line_at = time.monotonic()
            self._console.print(Text(line), soft_wrap=True)

    def _render(self) -> Group:
        parts: list[Any] = [self._bars]
        if self._spec is not None and self._total:
            counts = [f"{count} {status}" for status, count in list(self._counts.items())]
            parts.append(Text(", ".join([f"{len(self._running)} running", *counts])))
            for r in self._running[:_RUNNING_SHOWN]:
                epochs = f"{r.epochs} of {self._spec.train.epochs} epochs"
                parts.append(Text(f"  {r.trial} {r.cell}: {epochs}", style="dim"))
        if self._leaders:
            table = Table("Leaders", "cell", "score", "performance", "violation", box=None)
            for score, record in self._leaders:
                last = Measured.of(record.history[-1])
                figures = score, last.performance, last.violation
                table.add_row(record.trial, Text(str(record.cell)), *(f"{f:.4f}" for f in figures))
            parts += [Text(), table]
        return Group(*parts)

"""The ledger: an append-only JSON Lines file that is the record of a sweep.

Every line starts with the CRC-32 of its remainder, and is one of these events:

- `start`: a trial's id, configuration, seed and stage.
- `report`: an epoch's metrics, or the trial's final status, or both, so that neither can be
  recorded without the other. A report on epoch n replaces any earlier ones from n on. It has
  the checksum of any checkpoint that the epoch wrote, with its bundle if it lies in one, and names
  the selected epoch if that is an earlier one.
- `retry`: a trial begins afresh.
- `reopen`: `train.epochs` was raised, so a completed trial is unfinished or pruned after all.
- `rescore`: a metric was mended. It has a completed trial's new figures, for its selected epoch.

An event has a `provenance` only when the trial's changes. Every trial's is 0 until then.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from pydantic_core import from_json  # Reads a long ledger in half the time of `json`.

from tune_constraints._files import write_atomically
from tune_constraints._records import Params, Report, Stage, TrialRecord, digest, without_enforced
from tune_constraints._store._claim import folder_is_gone
from tune_constraints._store._item_files import ItemFiles
from tune_constraints.core import InputError, SweepError

_CRC_DIGITS = slice(len(b'{"crc":"'), len(b'{"crc":"00000000'))
_AFTER_CRC = slice(len(b'{"crc":"00000000",'), None)


class _AnyEvent(TypedDict):
    trial: str
    provenance: NotRequired[int]


class _StartEvent(_AnyEvent):
    event: Literal["start"]
    config: str
    params: Params
    seed: int
    stage: Stage


class _ReportEvent(_AnyEvent, Report):
    event: Literal["report"]


class _RetryEvent(_AnyEvent):
    event: Literal["retry"]


class _ReopenEvent(_AnyEvent):
    event: Literal["reopen"]
    status: Literal["unfinished", "pruned"]


class _RescoreEvent(_AnyEvent, Report):
    event: Literal["rescore"]


_Event = _StartEvent | _ReportEvent | _RetryEvent | _ReopenEvent | _RescoreEvent


def read_ledger(path: Path) -> dict[str, TrialRecord]:
    """The trials in a ledger, by id, in the order in which they started."""
    return _replay(path)[0]


class Ledger:
    """Writes a ledger, and keeps `trials` equal to what is on disk. The caller holds the lock.

    Attributes:
        provenance: Which of the manifest's provenances new events are recorded under.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.provenance = path, 0
        self.trials, self._size = _replay(path)
        self._file = path.open("ab", buffering=0)
        self._file.truncate(self._size)
        self._unwritten: list[bytes] | None = None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Write the block's events with one wait for the disk, at its end.

        Until then `trials` is ahead of the file, so nothing may be deleted on their account.
        """
        if self._unwritten is not None:
            yield
            return
        self._unwritten = []
        try:
            yield
        finally:
            lines, self._unwritten = self._unwritten, None
            if lines:
                self._write(b"".join(lines))

    def start(self, params: Params, seed: int, stage: Stage) -> TrialRecord:
        trial = f"t{len(self.trials):04d}"
        self._append(
            _StartEvent(
                event="start",
                trial=trial,
                config=digest(params),
                params=params,
                seed=seed,
                stage=stage,
            )
        )
        return self.trials[trial]

    def report(self, trial: str, **fields: Unpack[Report]) -> None:
        """Record the fields of a `Report`, leaving out any that are None."""
        given = cast(Report, {key: value for key, value in fields.items() if value is not None})
        self._append({"event": "report", "trial": trial, **self.filed({trial: given})[trial]})

    def filed(self, reports: Mapping[str, Report]) -> Mapping[str, Report]:
        """The trials' reports, after writing their outputs. Those of several go in one bundle."""
        if not any("outputs" in report for report in reports.values()):
            return reports
        self.check_in_place()
        return ItemFiles(self.path.parent).write_outputs(reports)

    def retry(self, trial: str) -> None:
        self._append({"event": "retry", "trial": trial})

    def reopen(self, trial: str, status: Literal["unfinished", "pruned"]) -> None:
        self._append({"event": "reopen", "trial": trial, "status": status})

    def rescore(self, trial: str, new: Report) -> None:
        """Record a completed trial's new `metrics`, `test` and `outputs`; nothing for any other."""
        self._append({"event": "rescore", "trial": trial, **self.filed({trial: new})[trial]})

    def restart(self) -> Path:
        """Empty the ledger, and return the path of a copy of what it held."""
        self.check_in_place()
        content = self.path.read_bytes()
        copy = self.path.with_name(f"ledger.old-{zlib.crc32(content):08x}.jsonl")
        try:
            write_atomically(copy, content)
        except OSError as error:
            raise SweepError(f"cannot write to {copy}: {error.strerror}") from error
        self._file.truncate(0)
        self.trials, self._size = {}, 0
        return copy

    def is_in_place(self) -> bool:
        """Whether the file that is being written is still the one at `path`."""
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), self.path.stat())
        except OSError:
            return False

    def check_in_place(self) -> None:
        if not self.is_in_place():
            raise folder_is_gone(self.path.parent)

    def close(self) -> None:
        self._file.close()

    def _append(self, event: _Event) -> None:
        known = self.trials.get(event["trial"])
        if self.provenance != (known.provenance if known else 0):
            event["provenance"] = self.provenance
        text = json.dumps(event, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
        body = text.encode(errors="replace")[1:]  # An error may quote bytes that are not text.
        line = b'{"crc":"%08x",%s\n' % (zlib.crc32(body), body)
        if self._unwritten is None:
            self._write(line)
        else:
            self._unwritten.append(line)
        _apply(self.trials, event)

    def _write(self, lines: bytes) -> None:
        self.check_in_place()
        try:
            written = 0
            while written < len(lines):
                written += self._file.write(lines[written:])
            os.fsync(self._file.fileno())
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self._size)
            raise SweepError(
                f"cannot write to {self.path}: {error.strerror}. Everything recorded so far is "
                "kept; make room and run the same command again."
            ) from error
        self._size += len(lines)


def _replay(path: Path) -> tuple[dict[str, TrialRecord], int]:
    """The trials, and the size of the file up to a last line that was cut short."""
    content = path.read_bytes() if path.exists() else b""
    *lines, torn = content.split(b"\n")
    trials: dict[str, TrialRecord] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line[_CRC_DIGITS] != b"%08x" % zlib.crc32(line[_AFTER_CRC].rstrip(b"\r")):
                raise ValueError("its checksum does not match")
            _apply(trials, from_json(line))
        except (ValueError, KeyError) as error:
            cause = f"it refers to an unknown {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path}, line {number}, is damaged: {cause}. Restore the file from a copy, or "
                "delete that line and all after it to have the sweep run those trials again."
            ) from None
    return trials, len(content) - len(torn)


def _apply(trials: dict[str, TrialRecord], event: _Event) -> None:
    trial = event["trial"]
    if event["event"] == "start":
        if trial in trials:
            raise ValueError(f"trial {trial} starts twice")
        trials[trial] = TrialRecord(
            trial, event["config"], event["params"], event["seed"], event["stage"]
        )
    record = trials[trial]
    if event["event"] == "retry":
        record.status, record.history, record.test = "unfinished", [], {}
        record.error = record.traceback = record.checksums = None
        record.selections, record.bundles, record.rescored = {}, {}, False
    elif event["event"] == "reopen":
        record.history[record.selected_epoch - 1] = without_enforced(record.validation)
        record.status, record.test, record.collapse_reason = event["status"], {}, None
    elif event["event"] == "rescore":
        _apply_rescore(record, event)
    elif event["event"] == "report":
        _apply_report(record, event)
    record.provenance = event.get("provenance", record.provenance)


def _apply_rescore(record: TrialRecord, new: Report) -> None:
    record.rescored = True
    if "metrics" in new:
        record.history[record.selected_epoch - 1], record.test = new["metrics"], new["test"]
        record.collapse_reason = new.get("collapse_reason")
    _apply_files(record, new)


def _apply_files(record: TrialRecord, report: Report) -> None:
    if "checksums" in report:
        record.checksums = (record.checksums or {}) | report["checksums"]
        for name in record.bundles.keys() & report["checksums"].keys():
            del record.bundles[name]
        record.bundles.update(report.get("bundles", ()))


def _apply_report(record: TrialRecord, report: Report) -> None:
    _apply_files(record, report)
    if "epoch" in report:
        if report["epoch"] > record.epochs + 1:
            raise ValueError(
                f"epoch {record.epochs + 1} of trial {record.trial} is missing before it"
            )
        record.history[report["epoch"] - 1 :] = [report["metrics"]]
        record.selections.pop(report["epoch"], None)
        if "selected_epoch" in report:
            record.selections[report["epoch"]] = report["selected_epoch"]
    if "enforced" in report:
        record.validation.update(report["enforced"])
    record.status = report.get("status", record.status)
    record.collapse_reason = report.get("collapse_reason")
    record.test = report.get("test", record.test)
    record.error = report.get("error", record.error)
    record.traceback = report.get("traceback", record.traceback)
    record.node = report.get("node", record.node)
    record.device = report.get("device", record.device)

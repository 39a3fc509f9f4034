"""`items/` in a sweep's folder: each completed trial's outputs, and the inputs they belong to.

Outputs reach the driver inside a trial's last report, so they lie in the folder wherever the
checkpoints go. The ledger has their checksums.
"""

import base64
import zlib
from pathlib import Path

from tune_constraints._files import write_atomically
from tune_constraints._records import ItemTexts, Metrics, Text, TrialOutputs, TrialRecord, digest
from tune_constraints._store._checkpoints import checksum
from tune_constraints._store._manifest import Provenance
from tune_constraints.core import InputError, SweepError

ITEMS = "items"

_LARGEST = 2**23
"""Larger outputs are not kept, since they pass through the driver and every trial has its own."""

_UNREADABLE = (OSError, ValueError, EOFError, zlib.error)


class OutputsMissing(InputError):
    """A sweep's folder has no outputs of a trial that can be trusted."""


def as_report(outputs: TrialOutputs) -> str:
    """The text in which outputs travel in a `Report`; empty if they are too large to keep."""
    content = outputs.to_bytes()
    return base64.b64encode(content).decode() if len(content) <= _LARGEST else ""


def figures_of(record: TrialRecord, split: str) -> Metrics:
    """What the ledger has of a completed trial on `validation` or on `test`."""
    return record.test if split == "test" else record.validation


class ItemFiles:
    """The files under `items/` of the sweep in `folder`. They are JSON: reading runs no code."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / ITEMS

    def write_outputs(self, record: TrialRecord, reported: str) -> dict[str, str]:
        """Keep what `as_report` gave, and return its checksum under its name."""
        name, content = _outputs_name(record), base64.b64decode(reported)
        self._write(name, content)
        return {name: checksum(content)}

    def outputs(self, record: TrialRecord) -> TrialOutputs:
        """A completed trial's outputs, if they are those that the ledger knows.

        Raises:
            OutputsMissing: Otherwise, with the reason.
        """
        name = _outputs_name(record)
        subject = f"the outputs of trial {record.trial}"
        expected = (record.checksums or {}).get(name)
        if expected is None:
            raise OutputsMissing(f"{subject} were not stored")
        try:
            content = (self.path / name).read_bytes()
            if checksum(content) != expected:
                raise ValueError("its checksum is not the ledger's")
            outputs = TrialOutputs.from_bytes(content)
        except _UNREADABLE as error:
            cause = getattr(error, "strerror", None) or error
            raise OutputsMissing(f"{subject} cannot be read from {name}: {cause}") from None
        if not all(own.adds_up_to(figures_of(record, k)) for k, own in outputs.splits.items()):
            raise OutputsMissing(f"{subject} do not add up to its figures in the ledger")
        return outputs

    def write_texts(self, provenance: Provenance, texts: dict[str, list[Text | None]]) -> None:
        """Keep the inputs of the data that `provenance` describes, if the task gave any."""
        if texts:
            self._write(_texts_name(provenance), ItemTexts(splits=texts).to_bytes())

    def texts(self, provenance: Provenance) -> ItemTexts:
        """The inputs of the data that `provenance` describes; none if absent or damaged."""
        try:
            return ItemTexts.from_bytes((self.path / _texts_name(provenance)).read_bytes())
        except _UNREADABLE:
            return ItemTexts(splits={})

    def _write(self, name: str, content: bytes) -> None:
        try:
            self.path.mkdir(exist_ok=True)
            write_atomically(self.path / name, content)
        except OSError as error:
            raise SweepError(f"cannot write to {self.path / name}: {error.strerror}") from error


def _outputs_name(record: TrialRecord) -> str:
    return f"{record.trial}.outputs.json.gz"


def _texts_name(provenance: Provenance) -> str:
    return f"{digest(provenance.comparable.get('data'))}.texts.json.gz"

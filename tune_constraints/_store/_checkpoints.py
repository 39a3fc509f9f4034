"""Where checkpoints lie: one flat folder on a disk, S3 or Google Cloud Storage."""

import ctypes
import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tune_constraints._files import write_atomically
from tune_constraints._records import TrialRecord
from tune_constraints._store._bundles import Bundle, InParts, read_entry
from tune_constraints._store._claim import Claim
from tune_constraints._store._retries import Result, patiently, with_bounded_wait

MODEL = ".model.safetensors"

Content = bytes | Iterable[memoryview]
"""A file, whole or in parts. A write that is tried again iterates over the parts again."""


class RunningChecksum:
    """The `checksum` of a file that comes in parts."""

    def __init__(self) -> None:
        self._state = hashlib.sha256()

    def add(self, part: bytes | memoryview) -> None:
        self._state.update(part)

    @property
    def value(self) -> str:
        return self._state.hexdigest()[:16]


def checksum(content: bytes) -> str:
    """What the ledger and an export keep of a checkpoint, to know it again."""
    running = RunningChecksum()
    running.add(content)
    return running.value


def epoch_checkpoint(config: str, seed: int, epoch: int) -> str:
    """The name of a trial's whole training state after `epoch`.

    Another set-up or a copy of the sweep may replace it, which the ledger's checksum then shows.
    """
    return f"{config}-{seed}.epoch{epoch}.safetensors"


def model_checkpoint(config: str, seed: int, own_checksum: str) -> str:
    """The name of a completed trial's weights. No other weights can take their place."""
    return f"{config}-{seed}.{own_checksum}{MODEL}"


def weights_of(record: TrialRecord) -> str:
    """The name of the weights with which a trial last completed."""
    return record.newest(MODEL) or f"{record.config}-{record.seed}{MODEL}"


def frozen_checkpoint(own_checksum: str) -> str:
    """The name of some weights that training left alone, which completed trials share."""
    return f"{own_checksum}.frozen.safetensors"


def stage_checkpoint(key: str) -> str:
    """The name of the weights after a first stage that several trials share."""
    return f"{key}.stage.safetensors"


class CheckpointStore:
    """Named files at `location`, a path or a URI. Each appears whole or not at all.

    An error that may pass is retried for minutes. With a `claim`, writing and deleting raise
    `SweepError` once that claim is lost.

    Attributes:
        has_worked: Whether the storage is known to have answered, here or to the driver. Until
            then no answer is taken for a wrong address, and is not waited for.
    """

    def __init__(self, location: str, claim: Claim | None = None, has_worked: bool = False) -> None:
        self.location, self._claim, self.has_worked = location, claim, has_worked

    def __reduce__(self) -> tuple[type, tuple[str, Claim | None, bool]]:
        # Each node connects with its own credentials.
        return type(self), (self.location, self._claim, self.has_worked)

    @property
    def is_claimed(self) -> bool:
        """Whether no other run can be writing here, as a copy of the sweep can elsewhere."""
        return self._claim is not None

    def write(self, name: str, content: Content) -> None:
        self._patiently(lambda: self._write(name, content))

    def write_together(self, files: Mapping[str, InParts]) -> str | None:
        """Write several files as one bundle, and return its name. One is written as it is."""
        if len(files) == 1:
            self.write(*next(iter(files.items())))
            return None
        bundle = Bundle(files)
        self.write(bundle.name, bundle)
        return bundle.name

    def read(self, name: str, bundle: str | None = None) -> bytes | None:
        """The file's content, or None if there is no such file or no such `bundle` for it."""
        return self._patiently(lambda: self._read(name, bundle))

    def size(self, name: str) -> int | None:
        """The file's length in bytes, or None if there is no such file."""
        filesystem, root = self._root
        return self._patiently(lambda: filesystem.get_file_info(f"{root}/{name}").size)

    def delete(self, name: str) -> None:
        self._patiently(lambda: self._delete(name))

    def discard(self, name: str) -> None:
        """Delete a file if that can be done at once."""
        with suppress(OSError):
            self._delete(name)

    def names(self) -> list[str]:
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int]:
        """Each file's length in bytes, by name."""
        return self._patiently(self._sizes)

    @cached_property
    def _root(self) -> tuple[Any, str]:
        from pyarrow import fs

        if "://" in self.location:
            return fs.FileSystem.from_uri(with_bounded_wait(self.location))
        return fs.LocalFileSystem(), self.location

    def _patiently(self, operation: Callable[[], Result]) -> Result:
        result = patiently(operation, self.location, self.has_worked)
        self.has_worked = True
        return result

    def _write(self, name: str, content: Content) -> None:
        filesystem, root = self._root
        if filesystem.type_name == "local":
            self._check_claim()
            Path(root).mkdir(parents=True, exist_ok=True)
            # A folder that is replaced after the second check takes the partial file with it.
            write_atomically(Path(root, name), content, self._check_claim, tidy=False)
            return
        opened: list[Any] = []
        try:
            # In one call, so that a signal during the request cannot drop the new stream.
            opened.extend(map(filesystem.open_output_stream, [f"{root}/{name}"]))
            opened[0].writelines([content] if isinstance(content, bytes) else content)
        except BaseException:
            # pyarrow cannot abort an upload, and commits what it has when the stream is closed or
            # freed, even at exit. So this one never is. It holds at most one part, of 10 MB.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(opened))
            raise
        opened[0].close()

    def _read(self, name: str, bundle: str | None) -> bytes | None:
        filesystem, root = self._root
        try:
            with filesystem.open_input_file(f"{root}/{bundle or name}") as file:
                return read_entry(file, name) if bundle else file.read()
        except FileNotFoundError:
            return None

    def _delete(self, name: str) -> None:
        filesystem, root = self._root
        self._check_claim()
        with suppress(FileNotFoundError):
            filesystem.delete_file(f"{root}/{name}")

    def _sizes(self) -> dict[str, int]:
        from pyarrow import fs

        filesystem, root = self._root
        found = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True))
        return {entry.base_name: entry.size for entry in found if entry.is_file}

    def _check_claim(self) -> None:
        if self._claim is not None:
            self._claim.check()

"""A sweep's checkpoints: their names and checksums, and the flat folder that holds them.

The folder is on a disk, S3 or Google Cloud Storage, and transient errors are retried.
"""

import ctypes
import errno
import hashlib
import json
import logging
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, TypeVar

from tune_constraints.core._files import write_atomically
from tune_constraints.core._records import TrialRecord
from tune_constraints.store._lock import Claim

if TYPE_CHECKING:
    from tenacity import RetryCallState

logger = logging.getLogger(__name__)


Result = TypeVar("Result")

PATIENCE_SECONDS = 300
"""For how long one operation is tried. pyarrow itself gives up on S3 after 6 seconds."""

_LONGEST_PAUSE_SECONDS = 10
_GCS_ATTEMPT_SECONDS = 15

# pyarrow raises a plain `OSError` for all of these, so only the text tells them apart.
_BUSY = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT"
    r"|NETWORK_CONNECTION|UNKNOWN \(HTTP status (408|429|5\d\d)\))"
    r"|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED)"
)
_NO_ANSWER = re.compile(r"AWS Error NETWORK_CONNECTION|CURL error")
# What NFS and Lustre report while their server restarts.
_MOUNT_ERRORS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ESHUTDOWN, errno.EHOSTDOWN)

_HEADER_LENGTH_BYTES = 8
_LONGEST_HEADER = 2**26

MODEL = ".model.safetensors"

Content = bytes | Iterable[memoryview]
"""A file, whole or in parts. A write that is tried again iterates over the parts again."""

# pyarrow reads S3's refusal into a buffer of the file's size, and loses it if that is too small.
_PROBE_CONTENT = bytes(4096)


def with_retry_limit(uri: str) -> str:
    """The URI with a limit on pyarrow's own retries, which on GCS last 15 minutes."""
    if not uri.startswith(("gs://", "gcs://")) or "retry_limit_seconds=" in uri:
        return uri
    separator = "&" if "?" in uri else "?"
    return f"{uri}{separator}retry_limit_seconds={_GCS_ATTEMPT_SECONDS}"


def retry_transient_errors(
    operation: Callable[[], Result], location: str, has_worked: bool
) -> Result:
    """Call `operation` until it succeeds, or raise its last error.

    Args:
        has_worked: Whether `location` has ever answered. If not, silence means a wrong address.
    """
    import tenacity

    def is_transient(error: BaseException) -> bool:
        if not isinstance(error, OSError):
            return False
        if _NO_ANSWER.search(str(error)):
            return has_worked
        return error.errno in _MOUNT_ERRORS or bool(_BUSY.search(str(error)))

    def warn_once(state: "RetryCallState") -> None:
        if state.attempt_number == 1 and state.outcome:
            message = "%s is failing, and will be tried for %.0f minutes: %s"
            logger.warning(message, location, PATIENCE_SECONDS / 60, state.outcome.exception())

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        wait=tenacity.wait_random_exponential(max=_LONGEST_PAUSE_SECONDS),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        before_sleep=warn_once,
        reraise=True,
    )
    return retrying(operation)


class InParts(Protocol):
    """A file of `size` bytes. A write that is tried again iterates over its parts again."""

    size: int

    def __iter__(self) -> Iterator[memoryview]: ...


class Bundle:
    """The files that a cohort's trials write at one moment, as one file with a unique `name`.

    It is a safetensors file whose entries are those files' bytes, under their names. The ledger
    says which bundle holds a name, and a reader fetches only that entry. Iterating over it gives
    its content in parts, as `write_atomically` takes it.
    """

    def __init__(self, files: Mapping[str, InParts | bytes]) -> None:
        self._files = files
        first = next(iter(files)).removesuffix(".safetensors")
        self.name = f"{first}.and-{uuid.uuid4().hex[:12]}.safetensors"

    def __iter__(self) -> Iterator[memoryview]:
        entries, end = {}, 0
        for name, file in self._files.items():
            start, end = end, end + (len(file) if isinstance(file, bytes) else file.size)
            entries[name] = {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}
        yield memoryview(safetensors_header(entries))
        for file in self._files.values():
            parts: Iterable[memoryview] = [memoryview(file)] if isinstance(file, bytes) else file
            yield from parts


def safetensors_header(entries: Mapping[str, object]) -> bytes:
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(_HEADER_LENGTH_BYTES, "little") + header


def read_entry(bundle: BinaryIO, name: str) -> bytes:
    """An entry's bytes. A damaged bundle gives none, which no checksum in a ledger matches."""
    length = int.from_bytes(bundle.read(_HEADER_LENGTH_BYTES), "little")
    try:
        start, end = json.loads(bundle.read(min(length, _LONGEST_HEADER)))[name]["data_offsets"]
        bundle.seek(_HEADER_LENGTH_BYTES + length + start)
    except (ValueError, KeyError, TypeError):
        return b""
    return bundle.read(end - start)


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
    """What the ledger and an export keep of a checkpoint, to verify it later."""
    running = RunningChecksum()
    running.add(content)
    return running.value


def epoch_checkpoint(config: str, seed: int, epoch: int) -> str:
    """The name of a trial's whole training state after `epoch`.

    Another set-up or a copy of the sweep may replace it, which the ledger's checksum then shows.
    """
    return f"{config}-{seed}.epoch{epoch}.safetensors"


def model_checkpoint(config: str, seed: int, weights_checksum: str) -> str:
    """The name of a completed trial's weights. No other weights can take their place."""
    return f"{config}-{seed}.{weights_checksum}{MODEL}"


def weights_of(record: TrialRecord) -> str:
    """The name of the weights with which a trial last completed."""
    return record.newest(MODEL) or f"{record.config}-{record.seed}{MODEL}"


def frozen_checkpoint(weights_checksum: str) -> str:
    """The name of some weights that training left alone, which completed trials share."""
    return f"{weights_checksum}.frozen.safetensors"


def warmup_checkpoint(key: str) -> str:
    """The name of the weights after a warm-up that several trials share."""
    return f"{key}.stage.safetensors"


class CheckpointStore:
    """Named files at `location`, a path or a URI. Each appears whole or not at all.

    A transient error is retried for minutes. With a `claim`, writing and deleting raise
    `SweepError` once that claim is lost.

    Attributes:
        has_worked: Whether the storage is known to have answered, here or to the driver. Until
            then, silence is taken to mean a wrong address, and is not retried.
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
        self._with_retries(lambda: self._write(name, content))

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
        return self._with_retries(lambda: self._read(name, bundle))

    def size(self, name: str) -> int | None:
        """The file's length in bytes, or None if there is no such file."""
        filesystem, root = self._root
        return self._with_retries(lambda: filesystem.get_file_info(f"{root}/{name}").size)

    def delete(self, name: str) -> None:
        self._with_retries(lambda: self._delete(name))

    def discard(self, name: str) -> None:
        """Delete a file if that can be done at once."""
        with suppress(OSError):
            self._delete(name)

    def names(self) -> list[str]:
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int]:
        """Each file's length in bytes, by name."""
        return self._with_retries(self._sizes)

    @cached_property
    def _root(self) -> tuple[Any, str]:
        from pyarrow import fs

        if "://" in self.location:
            return fs.FileSystem.from_uri(with_retry_limit(self.location))
        return fs.LocalFileSystem(), self.location

    def _with_retries(self, operation: Callable[[], Result]) -> Result:
        result = retry_transient_errors(operation, self.location, self.has_worked)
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
        entries = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True))
        return {entry.base_name: entry.size for entry in entries if entry.is_file}

    def _check_claim(self) -> None:
        if self._claim is not None:
            self._claim.check()


def check_storage(store: CheckpointStore) -> None:
    """Write a file, read it, list it and delete it.

    Raises:
        OSError: With the step that failed, as in "cannot list s3://...: ...".
    """
    name = f"{uuid.uuid4().hex}.mark"
    with _step("write to", store):
        store.write(name, _PROBE_CONTENT)
    try:
        with _step("read from", store):
            if store.read(name) != _PROBE_CONTENT:
                raise OSError("a file that was just written is missing or has changed")
        # Without the right to list, S3 also answers 403 for a checkpoint that is merely absent.
        with _step("list", store):
            if name not in store.names():
                raise OSError("a file that was just written is not listed")
    except BaseException:
        store.discard(name)
        raise
    with _step("delete from", store):
        store.delete(name)


@contextmanager
def _step(verb: str, store: CheckpointStore) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise OSError(f"cannot {verb} {store.location}: {error}") from error

"""Files and folders that leave nothing half-written behind: atomic writes and scratch folders.

An atomic write goes to a partial path beside its target, and is renamed when it is complete. A
scratch folder is private, and is deleted at the latest when its process exits.
"""

import atexit
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from tune_constraints.core._errors import SweepError

_PARTIAL = re.compile(r"\.tc[0-9a-f]{8}\w*\.partial$")
_STALLED_SECONDS = 600
"""A write is taken for dead once it has added nothing for this long."""

SCRATCH_PARENT = "TUNE_CONSTRAINTS_WORKER_SCRATCH"
"""An environment variable: a folder that the driver deletes, as killed workers cannot tidy up."""

_TMPDIR_ADVICE = "Make room there, or set TMPDIR to another folder."
_scratch_folders: set[Path] = set()


@contextmanager
def atomic_path(path: Path, tidy: bool = True) -> Iterator[Path]:
    """Give a free path beside `path`, at which the block creates a file or a folder.

    It replaces `path` if the block succeeds, and is deleted if not. A folder can replace only an
    empty folder. A killed process leaves `NAME.tcRANDOM.partial`.

    Args:
        tidy: Whether to begin with `remove_partials`, which lists the folder. Whoever writes often
            calls that once instead.
    """
    if tidy:
        remove_partials(path.parent)
    partial = path.with_name(f"{path.name}.tc{uuid.uuid4().hex[:16]}.partial")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        _remove_partial(partial)
        raise


def write_atomically(
    path: Path,
    content: bytes | Iterable[memoryview],
    check: Callable[[], None] | None = None,
    tidy: bool = True,
    mode: int = 0o666,
) -> None:
    """Write a file, given whole or in parts, and flush it to the disk before it appears.

    `check` is called when all is written, and raises to keep the file from appearing.
    """
    with atomic_path(path, tidy) as partial:
        partial.touch(mode)
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        if check is not None:
            check()


def remove_partials(folder: Path) -> None:
    """Delete what `atomic_path` left in the folder for processes that were killed."""
    with suppress(OSError):
        for path in folder.glob("*.partial"):
            if _PARTIAL.search(path.name) and not is_being_written(path):
                _remove_partial(path)


def is_being_written(partial: Path) -> bool:
    """Whether the process that `atomic_path` gave this path to may still be at work."""
    if not _PARTIAL.search(partial.name):
        return False
    try:
        changed = max(path.lstat().st_mtime for path in (partial, *partial.glob("*")))
    except OSError:  # It changed just now.
        return True
    return time.time() - changed < _STALLED_SECONDS


def _remove_partial(partial: Path) -> None:
    with suppress(OSError):
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink()


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """A private folder in `parent` or the system's temporary folder, for the block's length."""
    folder = _create_scratch(parent)
    try:
        yield folder
    finally:
        _delete_scratch(folder)


def lasting_scratch_folder(name: str) -> Path:
    """The private temporary folder with this name, for as long as this process lives."""
    if not _lasting_root().is_dir():  # The system clears old temporary files.
        _lasting_root.cache_clear()
    folder = _lasting_root() / name
    folder.mkdir(exist_ok=True)
    return folder


@atexit.register
def remove_scratch() -> None:
    """Delete this process's scratch folders."""
    for folder in list(_scratch_folders):
        _delete_scratch(folder)


def temporary_folder() -> str:
    """The system's temporary folder."""
    try:
        return tempfile.gettempdir()
    except OSError as error:
        raise SweepError(f"{error.strerror}. {_TMPDIR_ADVICE}") from error


@cache
def _lasting_root() -> Path:
    return _create_scratch(os.environ.get(SCRATCH_PARENT))


def _create_scratch(parent: str | None) -> Path:
    parent = parent or temporary_folder()
    try:
        folder = Path(tempfile.mkdtemp(prefix="tc-", dir=parent))
    except OSError as error:
        raise SweepError(
            f"cannot write to the temporary folder {parent}: {error.strerror}. {_TMPDIR_ADVICE}"
        ) from error
    _scratch_folders.add(folder)
    return folder


def _delete_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _scratch_folders.discard(folder)


os.register_at_fork(after_in_child=_scratch_folders.clear)  # They are the parent's to delete.

"""Writing a file or folder so that it is whole or absent, and temporary folders."""

import atexit
import hashlib
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tune_constraints.core._errors import SweepError

MARK = r"tc[0-9a-f]{8}p[0-9]{1,9}"
"""A regular expression for what `own_mark` returns."""


def own_mark() -> str:
    """This machine and this process, in letters and digits."""
    return f"{_machine()}{os.getpid()}"


def is_from_this_machine(mark: str) -> bool:
    return mark.startswith(_machine())


def has_ended(mark: str) -> bool:
    """Whether the mark's process is known to have ended. One on another machine never is."""
    import psutil

    if not is_from_this_machine(mark):
        return False
    try:
        return psutil.Process(int(mark.removeprefix(_machine()))).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def _machine() -> str:
    name = socket.gethostname()
    with suppress(OSError):  # Containers may share a host's name, but not its process ids.
        name += str(Path("/proc/self/ns/pid").readlink())
    return f"tc{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}p"


_PARTIAL = re.compile(rf"\.({MARK})_[0-9a-f]{{8}}\.partial$")
_STALLED_SECONDS = 600
"""A write on another machine is taken for dead once it has added nothing for this long."""


@contextmanager
def atomic_path(path: Path, tidy: bool = True) -> Iterator[Path]:
    """Give a free path beside `path`, at which the block creates a file or a folder.

    It replaces `path` if the block succeeds, and is deleted if not. A folder can replace only an
    empty folder. A killed process leaves `NAME.MARK_RANDOM.partial`.

    Args:
        tidy: Whether to begin with `remove_partials`, which lists the folder. Whoever writes often
            calls that once instead.
    """
    if tidy:
        remove_partials(path.parent)
    partial = path.with_name(f"{path.name}.{own_mark()}_{uuid.uuid4().hex[:8]}.partial")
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
    match = _PARTIAL.search(partial.name)
    if match is None:
        return False
    if is_from_this_machine(match[1]):
        return not has_ended(match[1])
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


SHORT_TEMPORARY_FOLDER = "/tmp"
"""Where scratch folders go whose paths must be short, if the usual place has a long one."""

_PREFIX = "tc-"
_OWNER = "tune-constraints.owner"
_ADVICE = "Make room there, or set TMPDIR to another folder."


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """A private folder in `parent` or the system's temporary folder, for the block's length."""
    folder = _create(parent)
    try:
        yield folder
    finally:
        _remove(folder)


def lasting_scratch_folder() -> Path:
    """A private temporary folder for as long as this process lives."""
    folder = _create(None)
    atexit.register(_remove_if_own, folder)
    return folder


def remove_scratch(own: bool = False) -> None:
    """Delete the scratch folders of processes that have ended; with `own`, this one's too."""
    parents = {SHORT_TEMPORARY_FOLDER}
    with suppress(OSError):  # No folder can be written to, which this may mend.
        parents.add(tempfile.gettempdir())
    if chosen := os.environ.get("TMPDIR"):  # `gettempdir` passes it over when it is full.
        parents.add(chosen)
    for parent in parents:
        for folder in Path(parent).glob(f"{_PREFIX}*"):
            mark = _owner_of(folder)
            if mark and (has_ended(mark) or (own and mark == own_mark())):
                _remove(folder)


def temporary_folder() -> str:
    """The system's temporary folder."""
    try:
        return tempfile.gettempdir()
    except OSError as error:
        raise SweepError(f"{error.strerror}. {_ADVICE}") from error


def _create(parent: str | None) -> Path:
    remove_scratch()
    parent, folder = parent or temporary_folder(), None
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        (folder / _OWNER).write_text(own_mark(), encoding="ascii")
    except OSError as error:
        if folder is not None:
            _remove(folder)
        raise SweepError(
            f"cannot write to the temporary folder {parent}: {error.strerror}. {_ADVICE}"
        ) from error
    return folder


def _owner_of(folder: Path) -> str | None:
    """The mark in one of this user's scratch folders; None for anything else."""
    with suppress(OSError, ValueError):
        if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
            mark = (folder / _OWNER).read_text(encoding="ascii")
            if re.fullmatch(MARK, mark):
                return mark
    return None


def _remove_if_own(folder: Path) -> None:
    if _owner_of(folder) == own_mark():  # A forked process inherits what `atexit` is to do.
        _remove(folder)


def _remove(folder: Path) -> None:
    """The owner's mark goes last, so that a later run can finish what this one could not."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name != _OWNER:
                path.unlink()
        shutil.rmtree(folder)

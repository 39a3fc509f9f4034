"""Writing a local file or folder so that it is either whole or absent."""

import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tune_constraints._files._owner import MARK, has_ended, is_from_this_machine, own_mark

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
        _remove(partial)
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
                _remove(path)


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


def _remove(partial: Path) -> None:
    with suppress(OSError):
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink()

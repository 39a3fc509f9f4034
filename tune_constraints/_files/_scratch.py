"""Temporary folders that a later run removes if their process was killed."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tune_constraints._files._owner import MARK, has_ended, own_mark
from tune_constraints.core import SweepError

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

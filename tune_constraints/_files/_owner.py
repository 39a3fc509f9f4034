"""Marking a temporary file with its process, so that a later run can tell that it was abandoned."""

import hashlib
import os
import socket
from contextlib import suppress
from pathlib import Path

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

"""Standard output and error that may fill up, or lose their terminal, while a command runs."""

import errno
import io
import sys
from typing import TextIO

from typing_extensions import Buffer

from tune_constraints.cli._formats import printable


class OutputError(Exception):
    """Standard output cannot be written. Not an `OSError`, which callers would catch."""


def guard_streams() -> None:
    """Replace the process's own streams. Any that a caller has put in their place stay."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None:
        sys.stdout = _guarded(sys.stdout, carries_data=True)
    if sys.stderr is sys.__stderr__ and sys.stderr is not None:
        sys.stderr = _guarded(sys.stderr, carries_data=False)


def say(message: str) -> None:
    """Write a line to whatever `sys.stderr` is now, as the live display replaces it."""
    if sys.stderr is not None:
        sys.stderr.write(printable(message) + "\n")


def _guarded(stream: TextIO, carries_data: bool) -> TextIO:
    stream.flush()
    return io.TextIOWrapper(
        io.BufferedWriter(_GuardedFile(stream.fileno(), carries_data)),
        encoding=stream.encoding,
        errors=stream.errors,
        line_buffering=True,
    )


class _GuardedFile(io.FileIO):
    """Drops messages that cannot be written, and data meant for a terminal that has closed.

    Other data that cannot be written is an error, once: what follows it is dropped.
    """

    def __init__(self, descriptor: int, carries_data: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._carries_data, self._has_failed = carries_data, False

    def write(self, content: Buffer, /) -> int:
        if self._has_failed:
            return memoryview(content).nbytes
        try:
            return super().write(content)
        except OSError as error:
            # A disk that fails gives the same error as a closed terminal, but can seek.
            hung_up = error.errno == errno.EIO and not self.seekable()
            if hung_up or not self._carries_data:
                return memoryview(content).nbytes
            self._has_failed = True
            if isinstance(error, BrokenPipeError):
                raise
            raise OutputError(f"cannot write to standard output: {error.strerror}") from None

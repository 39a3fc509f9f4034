"""Ending a sweep on Ctrl-C or SIGTERM, or when Ray takes this process down with it.

A driver that has lost Ray's head is ended from C++, where no Python handler can run.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import psutil

from tune_constraints.core._files import remove_scratch

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_STDERR = 2
_SHOW_CURSOR = "\x1b[?25h"
_VITAL_PROCESSES = ("gcs_server", "raylet")
_POLL_SECONDS = 1.0
_GRACE_SECONDS = 2.0
"""A signal to the whole job kills Ray too. Its handler gets this long to end the process."""

_exit_reporters: set[subprocess.Popen[bytes]] = set()


class Interrupts:
    """A context manager. A signal raises at once, except the first within `deferred`."""

    def __init__(self) -> None:
        self._received = self._deferring = False
        self._active = threading.current_thread() is threading.main_thread()

    def __enter__(self) -> "Interrupts":
        self._before = [signal.getsignal(number) for number in _SIGNALS]
        if self._active:
            for number in _SIGNALS:
                signal.signal(number, self._handle)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        for number, handler in zip(_SIGNALS, self._before, strict=True):
            if self._active and handler is not None:
                signal.signal(number, handler)
        if isinstance(error, Exception) and self._received:
            raise KeyboardInterrupt from None  # The signal broke whatever raised.

    def check(self) -> None:
        if self._received:
            raise KeyboardInterrupt

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Leave it to `check` to raise, so that Tune can release its actors."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def _handle(self, number: int, frame: Any) -> None:
        again, self._received = self._received, True
        if again or not self._deferring:
            raise KeyboardInterrupt


@contextmanager
def message_if_killed(message: str) -> Iterator[None]:
    """If this process vanishes within the block, `message` appears on its standard error.

    A shell waits on a pipe that only this process holds open.
    """
    script = 'read -r _; printf "%s" "$1" >&2'
    command = ["/bin/sh", "-c", script, "tune-constraints", _for_terminal(message)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as reporter:
        _exit_reporters.add(reporter)
        try:
            yield
        finally:
            _exit_reporters.discard(reporter)
            reporter.kill()


@contextmanager
def watching_own_ray(on_death: Callable[[str], None]) -> Iterator[None]:
    """Call `on_death`, in a thread, with the name of a process that an embedded Ray has lost.

    Ray itself would wait a minute for its `gcs_server`, and for ever for its `raylet`.
    """
    vital = {}
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() in _VITAL_PROCESSES and _is_alive(child):
                vital[child.name()] = child
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            dead = [name for name, process in vital.items() if not _is_alive(process)]
            if dead and not ended.wait(_GRACE_SECONDS):
                on_death(dead[0])

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def end_process(message: str, status: int, keep_scratch: bool = False) -> NoReturn:
    """Say `message` and exit now, from any thread, with no call to Ray, which may hang.

    The ledger is whole at every moment, so nothing is lost.
    """
    try:
        for reporter in list(_exit_reporters):
            reporter.kill()
        with suppress(OSError):
            os.write(_STDERR, _for_terminal(message).encode(errors="replace"))
        if not keep_scratch:
            remove_scratch()
        # An embedded Ray's own processes end with this one, but their agents would linger.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.ppid() != os.getpid():
                    process.kill()
    finally:
        os._exit(status)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _for_terminal(message: str) -> str:
    """The live display hides the cursor, and gets no chance to show it again."""
    return f"{_SHOW_CURSOR}\n{message}\n" if os.isatty(_STDERR) else f"{message}\n"

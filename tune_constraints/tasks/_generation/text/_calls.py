"""Calling optional libraries and users' functions, which may be missing, fail or never return."""

import faulthandler
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tune_constraints.core import InputError

_PACKAGE = Path(__file__).parents[3]

_REPEAT_SECONDS = 0.5  # Between interruptions, for a function that swallows the first.


def require_libraries(what: str, *libraries: str) -> None:
    """Refuse `what`, with the command to install them, unless these libraries are there."""
    if missing := [library for library in libraries if find_spec(library) is None]:
        raise InputError(
            f"{what} needs {' and '.join(missing)}: pip install 'tune-constraints[generation]'"
        )


def describe_error(error: BaseException) -> str:
    """The traceback without our own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not Path(f.filename).is_relative_to(_PACKAGE)]
    return "".join(report.format()).rstrip()


class TimeIsUp(BaseException):
    """Not an `Exception`, which the interrupted function might catch."""


def call_within(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or `TimeIsUp` after so many seconds."""
    if threading.current_thread() is threading.main_thread():
        return _under_alarm(seconds, function, arguments)
    return _in_thread(seconds, function, arguments)


def _under_alarm(seconds: float, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A signal interrupts Python code, a wait and a search by `re` alike."""
    running, was_late = True, False

    def interrupt(number: int, frame: Any) -> None:
        nonlocal was_late
        if running:
            was_late = True
            raise TimeIsUp

    started = time.monotonic()
    their_handler = signal.signal(signal.SIGALRM, interrupt)
    their_delay, their_interval = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        result = function(*arguments)
    finally:
        running = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, their_handler or signal.SIG_DFL)
        if their_delay:
            left = max(their_delay - (time.monotonic() - started), 1e-3)
            signal.setitimer(signal.ITIMER_REAL, left, their_interval)
    if was_late:
        raise TimeIsUp
    return result


def _in_thread(seconds: float, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Only the main thread gets signals, so any other abandons a function that runs too long.

    It cannot while the function holds the interpreter's lock, as `re` does. faulthandler needs no
    lock, and then prints where the function is.
    """
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    faulthandler.dump_traceback_later(seconds + _REPEAT_SECONDS, file=sys.__stderr__ or 2)
    try:
        threading.Thread(target=run, daemon=True).start()
        if not wait([future], seconds).done:
            raise TimeIsUp
    finally:
        faulthandler.cancel_dump_traceback_later()
    return future.result()

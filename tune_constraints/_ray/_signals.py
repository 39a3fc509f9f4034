"""Ctrl-C and SIGTERM, which both end a sweep with `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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

"""Ending the process after Ctrl-C or SIGTERM, even if Ray cannot shut down."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tune_constraints.sweep._ray._shutdown import end_process

_GRACE_SECONDS = 8
INTERRUPTED = "Interrupted. Run the same command to continue."


@contextmanager
def exit_soon_after_a_signal() -> Iterator[None]:
    """Exit with status 130: at once on SIGTERM, and on Ctrl-C if shutting down takes too long.

    A scheduler sends SIGTERM to all of a job's processes. Ray's then die too, and calls to them
    hang or end this process with another status.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    before = signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        writer.close()


def _watch(reader: socket.socket) -> None:
    with reader:
        while number := reader.recv(1):
            if number[0] == signal.SIGINT:
                time.sleep(_GRACE_SECONDS)
            if number[0] in (signal.SIGINT, signal.SIGTERM):
                end_process(INTERRUPTED, 130)

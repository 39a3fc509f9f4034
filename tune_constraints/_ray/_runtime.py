"""The Ray that a sweep runs on: the caller's own, a cluster at an address, or an embedded one."""

import logging
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
import ray.tune  # It installs log handlers, which `_quiet_ray` must find.

from tune_constraints._ray._embedded import environment, local_ray
from tune_constraints._ray._internals import (
    NO_PRESTARTED_WORKERS,
    keeping_sigterm_handler,
    without_monitors,
)
from tune_constraints.core import InputError

_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer reporter prints even when told to be silent.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # They cost more than all else in a report.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # The ledger is the record.
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # The searcher sets the limit, as the cluster changes.
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # A worker must not run ahead of the ledger.
}
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}


class Runtime(ExitStack):
    """Connects on first need, so that input is checked before Ray starts."""

    def __init__(self, address: str | None) -> None:
        super().__init__()
        self.address = address or os.environ.get("RAY_ADDRESS") or None
        self._borrowed = ray.is_initialized()
        self.is_embedded = not self._borrowed and self.address in (None, "local")
        self._connected = False
        if self.address and self.address.startswith("ray://"):
            raise InputError(
                f"{self.address} is a Ray Client address, which Tune does not support. Run on a "
                "node of the cluster with --address auto, or submit the command as a Ray job."
            )

    def connect(self) -> None:
        if self._connected:
            return
        self.enter_context(environment(_TUNE))
        self.enter_context(_quiet_ray())
        with keeping_sigterm_handler():
            if self.is_embedded:
                self._start_embedded()
            elif not self._borrowed:
                self._join_cluster()
        self._connected = True

    def _start_embedded(self) -> None:
        """Start Ray without the processes that a sweep never uses, as they cost seconds.

        Nothing reads the workers' logs, one node cannot grow, and workers that start in advance
        lack the runtime environment that trials need.
        """
        with without_monitors():
            self.enter_context(local_ray(**_QUIET, **NO_PRESTARTED_WORKERS))

    def _join_cluster(self) -> None:
        _check_reachable(str(self.address))
        self.callback(ray.shutdown)
        try:
            ray.init(address=self.address, **_QUIET)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {self.address}: {error}") from None


def _check_reachable(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if host and port.isdecimal() and "://" not in host:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        except (OSError, OverflowError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {error}") from None


@contextmanager
def _quiet_ray() -> Iterator[None]:
    """Silence Ray. What it would log about a trial reaches the user through the ledger."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    handlers = [h for name in ("ray", "ray.tune") for h in logging.getLogger(name).handlers]
    for handler in handlers:
        handler.addFilter(drop)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            yield
    finally:
        for handler in handlers:
            handler.removeFilter(drop)

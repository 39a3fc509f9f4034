"""The Ray that a sweep runs on: the caller's own, a cluster at an address, or an embedded one."""

import logging
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from tune_constraints._ray._embedded import environment, local_ray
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
        self._borrowed = "ray" in sys.modules and sys.modules["ray"].is_initialized()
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
        # `ray.init` would replace the sweep's SIGTERM handler twice: in Python, with one that exits
        # with status 15, and in C++, with one that aborts.
        with (
            patch("ray._private.utils.set_sigterm_handler"),
            patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        ):
            if self.is_embedded:
                self._start_embedded()
            elif not self._borrowed:
                self._join_cluster()
        self._connected = True

    def _start_embedded(self) -> None:
        """Without the processes that a sweep never uses, which take seconds to start and stop.

        Nothing reads the workers' logs, one node cannot grow, and workers that start in advance
        lack the runtime environment that trials need.
        """
        no_prestart = {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
        with (
            patch("ray._private.node.Node.start_log_monitor"),
            patch("ray._private.node.Node.start_monitor"),
        ):
            self.enter_context(local_ray(**_QUIET, _system_config=no_prestart))

    def _join_cluster(self) -> None:
        import ray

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
    """Whatever Ray would log about a trial reaches the user through the ledger."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    import ray.tune  # noqa: F401 (importing it installs the handlers)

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

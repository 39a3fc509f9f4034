"""Starting Ray on this machine so that it listens and speaks on loopback only.

By default Ray binds to the machine's outside address, and asks cloud metadata addresses which
provider it is on even when usage statistics are off. What prevents both is undocumented, which is
one reason why Ray's version is bounded.
"""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from tune_constraints._files import cache_folder, write_atomically
from tune_constraints._ray._internals import loopback_address, session_files_in
from tune_constraints.core import SweepError

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: 127.0.0.1 is the node's address.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}


def ray_home() -> Path:
    """A home folder that has `ray_bootstrap_config.yaml`: Ray probes only when that is missing.

    It is never deleted, since Ray's processes read it at a moment of their choosing.
    """
    home = cache_folder().absolute() / "ray-home"
    try:
        if not (home / "ray_bootstrap_config.yaml").is_file():
            home.mkdir(parents=True, exist_ok=True)
            write_atomically(home / "ray_bootstrap_config.yaml", b"{}\n")
    except OSError as error:
        raise SweepError(
            f"cannot write to {home}: {error.strerror}. TUNE_CONSTRAINTS_CACHE moves that folder."
        ) from error
    return home


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    """A private Ray on loopback for the length of the block. `options` go to `ray.init`."""
    _ensure_token()
    # Ray's sockets lie below this folder, and a socket's path has at most 107 bytes.
    short = len(tempfile.gettempdir()) < 25
    scratch = tempfile.mkdtemp(prefix="tc-", dir=None if short else "/tmp")
    with environment(LOOPBACK_ONLY), loopback_address():
        try:
            for_workers = {"env_vars": {"HOME": str(Path.home())}}
            with environment({"HOME": str(ray_home())}):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    runtime_env=for_workers,
                    **session_files_in(scratch),
                    **options,
                )
            yield
        finally:
            ray.shutdown()
            shutil.rmtree(scratch, ignore_errors=True)


def _ensure_token() -> None:
    """Give Ray a random token if the user has none. It stays set, as Ray caches it for good."""
    given = os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")
    if not given:
        stored = Path.home() / ".ray" / "auth_token"
        if stored.is_file():
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(stored)
        else:
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

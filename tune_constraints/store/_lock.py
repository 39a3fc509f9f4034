"""Keeping a second driver, and its workers, out of a sweep's folder."""

import errno
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tune_constraints.core import InputError, SweepError

logger = logging.getLogger(__name__)


def folder_is_gone(folder: Path) -> SweepError:
    return SweepError(
        f"{folder} was deleted, moved or replaced while its sweep ran, or another driver has taken "
        "it over, so this run has stopped"
    )


@dataclass(frozen=True)
class Claim:
    """A random token in a file of the folder.

    Attributes:
        required: Whether the file must exist. If not, only another's token denies the claim.
    """

    path: Path
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    required: bool = True

    def stake(self) -> None:
        # In place, because a network file system may go on showing a file that was replaced.
        self.path.write_text(self.token, encoding="ascii")

    def holds(self) -> bool:
        try:
            return self.path.read_bytes() == self.token.encode()
        except (FileNotFoundError, NotADirectoryError):
            return not self.required

    def check(self) -> None:
        if not self.holds():
            raise folder_is_gone(self.path.parent)


LEASE_SECONDS = 30.0
"""A lease that has not been renewed for this long is a dead driver's."""

# Lustre mounted with `noflock`, NFS without its lock service, and others.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class DriverLock:
    """`flock`, which the system frees when its holder dies; where that is missing, a lease.

    The holder of a lease renews it from a thread, so any host can tell when it has died. One that
    was only suspended finds its `Claim` gone when it wakes, and stops.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.file, self.lease = folder / "driver.lock", folder / "driver.lease"

    def is_held(self) -> bool:
        from filelock import FileLock, Timeout

        with suppress(OSError):
            if time.time() - self.lease.stat().st_mtime < LEASE_SECONDS:
                return True
        if not self.file.exists():
            return False
        try:
            with FileLock(self.file, timeout=0, fallback_to_soft=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Create the folder if need be, and hold it for the length of the block."""
        from filelock import Timeout

        with ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                # Hosts may mount one folder differently, so another's lease counts here too.
                if not self._take_flock(stack) or self.lease.exists():
                    self._take_lease(stack)
            except Timeout:
                raise InputError(
                    f"another driver is running the sweep in {self._folder}. Wait for it to end, "
                    "or choose another folder with --out."
                ) from None
            except OSError as error:
                raise InputError(f"cannot write to {self._folder}: {error.strerror}") from None
            yield

    def _take_flock(self, stack: ExitStack) -> bool:
        """False if the file system has no `flock`."""
        from filelock import FileLock

        try:
            # filelock's own fallback is a marker file that only its own host can find stale.
            # `is_held` takes the lock for an instant, hence the wait.
            stack.enter_context(FileLock(self.file, timeout=1, fallback_to_soft=False))
        except OSError as error:
            if error.errno in _NO_FLOCK:
                return False
            raise
        return True

    def _take_lease(self, stack: ExitStack) -> None:
        from filelock import SoftFileLease

        wait = LEASE_SECONDS + 5
        if self.lease.exists():
            logger.info("Waiting up to %.0f s to see if the last driver is still at work", wait)
        lease = SoftFileLease(self.lease, lease_duration=LEASE_SECONDS, timeout=wait)
        stack.enter_context(lease)

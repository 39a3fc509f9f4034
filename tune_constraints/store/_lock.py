"""Keeping a second driver, and an earlier driver's workers, out of a sweep's folder.

The lock refuses a second driver. The claim is a fencing token, which is checked before each write:
it stops a writer that no lock can reach, such as a worker, or a driver whose folder was replaced.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tune_constraints.core import InputError, SweepError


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


class DriverLock:
    """A file lock, which the system frees when its holder dies."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.file = folder, folder / "driver.lock"

    def is_held(self) -> bool:
        from filelock import FileLock, Timeout

        if not self.file.exists():
            return False
        try:
            with FileLock(self.file, timeout=0):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Create the folder if need be, and hold it for the length of the block."""
        from filelock import FileLock, Timeout

        with ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                # `is_held` takes the lock for an instant, hence the wait.
                stack.enter_context(FileLock(self.file, timeout=1))
            except Timeout:
                raise InputError(
                    f"another driver is running the sweep in {self._folder}. Wait for it to end, "
                    "or choose another folder with --out. If none is, as can happen on a file "
                    f"system without `flock`, delete {self.file.name} there."
                ) from None
            except OSError as error:
                raise InputError(f"cannot write to {self._folder}: {error.strerror}") from None
            yield

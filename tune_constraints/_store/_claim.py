"""Which driver a sweep's folder belongs to, so that the workers of another write nothing there."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

from tune_constraints.core import SweepError


def folder_is_gone(folder: Path) -> SweepError:
    return SweepError(
        f"{folder} was deleted, moved or replaced while its sweep ran, so the sweep has stopped"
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

    def check(self) -> None:
        try:
            holds = self.path.read_bytes() == self.token.encode()
        except (FileNotFoundError, NotADirectoryError):
            holds = not self.required
        if not holds:
            raise folder_is_gone(self.path.parent)

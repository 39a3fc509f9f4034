"""Which driver a sweep's folder belongs to, so that no other, nor its workers, writes there."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

from tune_constraints.core import SweepError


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

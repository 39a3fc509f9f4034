"""What a sweep tells whoever is watching it."""

from collections.abc import Sequence

from tune_constraints._records import TrialRecord


class Observer:
    """Hears how a sweep is going. The command line's display is one."""

    def progress(self, description: str, done: int, total: int) -> None:
        """Loading or encoding has advanced."""

    def begin(self, records: Sequence[TrialRecord], total: int) -> None:
        """Trials are about to run: `records` are those so far, and `total` counts them too."""

    def expect(self, total: int) -> None:
        """The total as it stands. It may fall once the confirm stage's trials are known."""

    def running(self, records: Sequence[TrialRecord]) -> None:
        """Called often, with the trials that are under way."""

    def finished(self, record: TrialRecord) -> None:
        """A trial has ended."""

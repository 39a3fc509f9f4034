"""What a sweep tells whoever is watching it."""

from tune_constraints._records import TrialRecord
from tune_constraints._search._rota import OpenSweep, Rota
from tune_constraints._store import Progress


class Observer:
    """Hears how a sweep is going. The command line's display is one."""

    def progress(self, description: str, done: int, total: int) -> None:
        """Loading or encoding has advanced."""

    def begin(self, rota: Rota) -> None:
        """Trials are about to run."""

    def running(self, rota: Rota) -> None:
        """Called often, while trials are under way."""

    def outlook(self, progress: Progress) -> None:
        """Called every few seconds, with the time left and how far long epochs have come."""

    def finished(self, sweep: OpenSweep, record: TrialRecord) -> None:
        """A trial has ended."""

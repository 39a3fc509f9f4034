"""What a sweep tells whoever is watching it."""

from tune_constraints._records import TrialRecord
from tune_constraints._search._rota import OpenSweep, Rota


class Observer:
    """Hears how a sweep is going. The command line's display is one."""

    def progress(self, description: str, done: int, total: int) -> None:
        """Loading or encoding has advanced."""

    def begin(self, rota: Rota) -> None:
        """Trials are about to run."""

    def running(self, rota: Rota) -> None:
        """Called often, while trials are under way."""

    def finished(self, sweep: OpenSweep, record: TrialRecord) -> None:
        """A trial has ended."""

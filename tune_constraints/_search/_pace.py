"""Whether a trial is taking too long: by the sweep's limit, or beside its peers."""

from itertools import islice
from statistics import median

from tune_constraints._records import TrialRecord
from tune_constraints._search._rota import OpenSweep

SLOW_SECONDS = 60
"""No shorter epoch is called slow: a worker's first also loads libraries and data."""

SLOW_FACTOR = 10
"""Configurations differ in cost by nature, as a baseline does from one that samples."""

_FEWEST_PEERS = 3
_MOST_PEERS = 100


def seconds_allowed(sweep: OpenSweep, record: TrialRecord) -> float | None:
    """What its recorded epochs have left of `search.trial_time_limit`; None without a limit."""
    limit = sweep.plan.spec.search.trial_time_limit
    return None if limit is None else limit - sum(_epoch_seconds(record))


def usual_if_slow(sweep: OpenSweep, record: TrialRecord, seconds: float) -> float | None:
    """If an epoch of `seconds` is far slower than the latest trials', the time that theirs take.

    Each peer counts with its longest epoch, as the last one also evaluates on test data.
    """
    if seconds < SLOW_SECONDS:
        return None
    others = (r for r in reversed(sweep.ledger.trials.values()) if r is not record)
    longest = (max(_epoch_seconds(other), default=0.0) for other in others)
    peers = list(islice(filter(None, longest), _MOST_PEERS))
    if len(peers) >= _FEWEST_PEERS and seconds >= SLOW_FACTOR * median(peers):
        return median(peers)
    return None


def _epoch_seconds(record: TrialRecord) -> list[float]:
    return [metrics.get("seconds") or 0.0 for metrics in record.history]

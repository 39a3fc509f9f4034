"""Trials whose configuration the user has since taken out of the space, perhaps as it hangs."""

import logging

from tune_constraints._planning import Space
from tune_constraints._records import CELL, TrialRecord
from tune_constraints._store import Ledger

logger = logging.getLogger(__name__)


def why_withdrawn(record: TrialRecord, space: Space) -> str | None:
    """What a search trial has that the space no longer offers; None if there is nothing."""
    if record.stage != "search":
        return None
    if space.identity(record.params) in map(space.identity, space.start_with):
        return None
    domains = space.domains.get(record.cell)
    if domains is None:
        return f"the space no longer has the cell {record.cell}"
    for key, value in record.params.items():
        offered = domains[key] if key in domains else [space.defaults.get(key)]
        if key not in CELL and value not in offered:
            return f"the space no longer has {key} = {value}"
    return None


def end_withdrawn(ledger: Ledger, space: Space) -> None:
    """Fail those that are unfinished. With their value back, `--retry-failed` runs them again."""
    shorter = {trial for own in ledger.setups.values() if own is not ledger.trials for trial in own}
    for record in ledger.trials.values():
        if record.cell.is_baseline and record.trial in shorter:
            continue  # It had completed, and the verdict needs it.
        if not record.finished and (reason := why_withdrawn(record, space)):
            logger.warning("Trial %s will not continue: %s", record.trial, reason)
            error = f"it was not continued: {reason}"
            ledger.report(record.trial, status="failed", error=error, traceback=error)

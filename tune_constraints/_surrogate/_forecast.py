"""Where pruned trials would have ended, judging by the learning curves of completed ones."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from tune_constraints._records import ParamValue, TrialRecord

_FEWEST_ALIKE = 2


def forecasts(records: Sequence[TrialRecord]) -> dict[str, tuple[float, float]]:
    """The final performance and violation of each pruned trial, by id.

    Each is the trial's own figure plus the median change of the completed trials from that epoch
    to their end. Those of its own integration are used if there are enough, because an integration
    that learns its lambda improves later than the rest.
    """
    completed: dict[ParamValue, list[TrialRecord]] = defaultdict(list)
    pruned = []
    for record in records:
        if record.rescored:  # Its curve is that of another metric.
            continue
        integration = record.params.get("integration")  # A baseline has none, and is not modelled.
        if integration and record.history and record.status == "completed":
            completed[integration].append(record)
        elif integration and record.history and record.status == "pruned":
            pruned.append(record)

    @cache
    def change(epoch: int, integration: ParamValue) -> np.ndarray:
        alike = completed.get(integration, [])
        if len(alike) < _FEWEST_ALIKE:
            alike = [record for group in completed.values() for record in group]
        longer = [record for record in alike if record.epochs > epoch]
        if not longer:
            return np.zeros(2)
        return np.median(_figures(longer) - _figures(longer, epoch), axis=0)

    changes = [change(record.epochs, record.params["integration"]) for record in pruned]
    finals = np.clip(_figures(pruned) + np.array(changes), 0, 1).tolist()
    return {r.trial: (first, second) for r, (first, second) in zip(pruned, finals, strict=True)}


def _figures(records: Sequence[TrialRecord], after: int | None = None) -> np.ndarray:
    """[records, 2]: the performance and violation that stood `after` an epoch, or at the end."""
    epochs = [record.validation_after(after or record.epochs) for record in records]
    return np.array([(each["performance"], each["violation"]) for each in epochs], float)

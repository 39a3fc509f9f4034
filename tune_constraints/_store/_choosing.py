"""Finding the condition and the trial that a user has named."""

import logging
from collections.abc import Mapping
from typing import Any

from tune_constraints._records import TrialRecord
from tune_constraints._store._folder import SweepFolder
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)


def choose_folder(folder: SweepFolder, condition: str | Mapping[str, Any] | None) -> SweepFolder:
    """The folder itself, or that of the condition that is meant if its sweep has `ablate`."""
    if ablation := folder.ablation():
        return folder.of(ablation.choose(condition), ablation)
    if condition and folder.exists():
        raise InputError(f"a condition was named, but the sweep in {folder.path} has no `ablate`")
    return folder


def named_trial(folder: SweepFolder, trial: str | int) -> TrialRecord:
    """The trial with an id such as `t0007`, or with that number, as it completed.

    If it has not done so in the set-up that the folder reads, it is taken from another.
    """
    trial, setups = str(trial), folder.setups()
    name, shown = f"t{int(trial):04d}" if trial.isdecimal() else trial, folder.manifest().setup
    records = [record for setup in setups for record in setup.records if record.trial == name]
    if not records:
        count = len({record.trial for setup in setups for record in setup.records})
        raise InputError(f"the sweep has no trial {trial!r}; `results` lists its {count}")
    record = max(records, key=lambda each: (each.status == "completed", each.setup == shown))
    if record.status != "completed":
        raise InputError(f"trial {name} is {record.status}, and only completed trials keep weights")
    if record.setup != shown:
        logger.info("Trial %s is taken from set-up %d, in which it completed.", name, record.setup)
    return record

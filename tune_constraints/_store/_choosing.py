"""Finding the condition and the trial that a user has named."""

from collections.abc import Mapping
from typing import Any

from tune_constraints._records import TrialRecord
from tune_constraints._store._folder import SweepFolder
from tune_constraints.core import InputError


def choose_folder(folder: SweepFolder, condition: str | Mapping[str, Any] | None) -> SweepFolder:
    """The folder itself, or that of the condition that is meant if its sweep has `ablate`."""
    if ablation := folder.ablation():
        return folder.of(ablation.choose(condition))
    if condition and folder.exists():
        raise InputError(f"a condition was named, but the sweep in {folder.path} has no `ablate`")
    return folder


def named_trial(records: list[TrialRecord], trial: str | int) -> TrialRecord:
    """The completed trial with an id such as `t0007`, or with that number."""
    trial = str(trial)
    name = f"t{int(trial):04d}" if trial.isdecimal() else trial
    record = next((record for record in records if record.trial == name), None)
    if record is None:
        raise InputError(f"the sweep has no trial {trial!r}; `results` lists its {len(records)}")
    if record.status != "completed":
        raise InputError(f"trial {name} is {record.status}, and only completed trials keep weights")
    return record

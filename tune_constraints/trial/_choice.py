"""Which of a sweep's trials to export."""

from tune_constraints.core import InputError, Objective, SweepError
from tune_constraints.core._h_beta import check_beta
from tune_constraints.core._ranking import rank
from tune_constraints.core._record import TrialRecord
from tune_constraints.store._folder import SweepFolder


def choose_trial(
    folder: SweepFolder, trial: str | int | None, beta: float | None
) -> tuple[TrialRecord, Objective]:
    """The named trial or else the best, and the objective by which it is judged."""
    objective = folder.manifest().objective
    if beta is not None:
        check_beta(beta)
        objective = Objective(beta=beta, confidence=objective.confidence)
    records = folder.trials()
    record = _best(records, objective) if trial is None else _named(records, str(trial))
    return record, objective


def _best(records: list[TrialRecord], objective: Objective) -> TrialRecord:
    ranking = rank(records, objective)
    if not ranking:
        collapsed = next((record.trial for record in records if record.status == "completed"), None)
        advice = f" Train for longer, or export a collapsed one with --trial {collapsed}."
        raise SweepError(
            f"the sweep has no completed, uncollapsed trial.{advice * bool(collapsed)}"
        )
    for entry in ranking:
        if objective.qualifies(entry.violation, entry.best.history[-1]["items"]):
            return entry.best
    nearest = min(ranking, key=lambda entry: entry.violation)
    raise SweepError(
        f"no trial meets objective.max_violation = {objective.max_violation:g}. The nearest is "
        f"{nearest.best.trial}, whose configuration has violation {nearest.violation:.4f}; to "
        f"export it anyway, add --trial {nearest.best.trial}."
    )


def _named(records: list[TrialRecord], trial: str) -> TrialRecord:
    name = f"t{int(trial):04d}" if trial.isdecimal() else trial
    record = next((record for record in records if record.trial == name), None)
    if record is None:
        raise InputError(f"the sweep has no trial {trial!r}; `results` lists its {len(records)}")
    if record.status != "completed":
        raise InputError(f"trial {name} is {record.status}, and only completed trials keep weights")
    return record

"""Which sub-folder each condition of an ablation has: the one it ran in before, or a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune_constraints.core import InputError, LoadContext
from tune_constraints.core._spec import in_condition, value_at
from tune_constraints.store._folder import SweepFolder
from tune_constraints.store._manifest import Ablation, Condition
from tune_constraints.sweep._resuming import Permissions, check_resumable
from tune_constraints.trial._plan import Plan
from tune_constraints.trial.changes._changes import (
    Change,
    Kind,
    all_changes,
    changed_settings,
    refuse_changes,
)
from tune_constraints.trial.changes._manifests import new_manifest


@dataclass(frozen=True)
class Placement:
    """A folder's conditions under a new sweep file.

    Attributes:
        ablation: The folder's next manifest.
        conditions: The condition of each plan.
        before: The folder's conditions so far. A plain sweep counts as one, `c0`.
        replaced: If the run has only new conditions, the newest of the old ones that has results.
    """

    ablation: Ablation
    conditions: list[Condition]
    before: Ablation | None
    replaced: Condition | None


def is_ablation(plans: Sequence[Plan], folder: SweepFolder) -> bool:
    """Whether the run has sub-folders. A folder that once had conditions keeps them."""
    return bool(plans[0].file.values) or folder.ablation() is not None


def check_folder(plans: Sequence[Plan], folder: SweepFolder, allowed: Permissions) -> None:
    """Refuse the changes that show without the data, and write nothing."""
    if is_ablation(plans, folder):
        place(plans, folder, allowed)
    else:
        check_resumable(plans[0], folder, allowed)


def place(plans: Sequence[Plan], root: SweepFolder, allowed: Permissions) -> Placement:
    """Match the plans with the folder's conditions, and refuse changes that show without data."""
    file = plans[0].file
    before, folders = _existing_conditions(root, list(file.values))
    keys = list(dict.fromkeys([*(before.keys if before else ()), *file.values]))
    specs = {name: f.manifest().spec if f.exists() else {} for name, f in folders.items()}
    old = [
        c.model_copy(update={"values": _values(keys, c.values, specs[c.name]), "dropped": True})
        for c in (before.conditions if before else ())
    ]
    conditions, placed = {c.name: c for c in old}, []
    for plan in plans:
        spec = plan.spec.model_dump(mode="json")
        values = _values(keys, plan.file.values, spec)
        free = [c for c in old if conditions[c.name].dropped]
        same = (c.name for c in free if _is_same(c.values, specs[c.name], values, spec))
        name = next(same, f"c{len(conditions)}")
        if name in folders:
            with in_condition(values):
                check_resumable(plan, folders[name], allowed)
        setups = conditions[name].setups if name in conditions else {}
        conditions[name] = Condition(name=name, values=values, setups=setups)
        placed.append(conditions[name])
    replaced = None
    finished = [
        c for c in old if before and c.is_in(before.shown) and _has_completed(folders[c.name])
    ]
    if finished and not any(condition.setups for condition in placed):
        replaced = finished[-1]
        changes = changed_settings(folders[replaced.name].manifest(), plans[0])
        if not allowed.accept_changes:  # Another task has other defaults.
            ablated = [*keys, *["task"] * ("task.name" in keys)]
            refuse_changes([each for each in changes if not each.is_setting(*ablated)], root.path)
    code = dict(before.code) if before else {}
    for plan in plans:
        code |= plan.code.files
    ablation = Ablation(
        name=before.name if before else file.name,
        spec=dict(file.written),
        base=str(file.base),
        code=code,
        conditions=list(conditions.values()),
        accepted=before.accepted if before else [],
        shown=before.shown if before else 1,
    )
    return Placement(ablation, placed, before, replaced)


def changes_since_replaced(
    condition: Condition, plan: Plan, root: SweepFolder, context: LoadContext
) -> list[Change]:
    """What would have changed for a dropped condition, if it were run again from the plan's file.

    Only this check notices a change that confounds the comparison of old conditions with new.
    """
    old = root.of(condition, root.ablation()).manifest()
    try:
        again = Plan(plan.file.with_values(condition.values))
        return all_changes(old, new_manifest(again, again.load(context)), again)
    except InputError as error:
        return [Change(Kind.DATA, f"the condition {condition} can no longer be checked: {error}")]


def with_setups(ablation: Ablation, running: Mapping[str, int], joins_shown: bool) -> Ablation:
    """The manifest of a run in which the named conditions have these set-ups of their own.

    Args:
        joins_shown: Whether the run is known to compare with the conditions that are shown.
    """
    known = [c for c in ablation.conditions if c.name in running]
    numbers = {number for c in ablation.conditions for number in c.setups} | {ablation.shown}

    def fits(number: int) -> bool:
        same = [c.setups[number] == running[c.name] for c in known if number in c.setups]
        return all(same) and (bool(same) or (joins_shown and number == ablation.shown))

    newest_first = sorted(numbers, key=lambda n: (n == ablation.shown, n), reverse=True)
    setup = next(filter(fits, newest_first), max(numbers) + 1)
    conditions = [
        c.model_copy(update={"setups": c.setups | {setup: running[c.name]}}) if c in known else c
        for c in ablation.conditions
    ]
    return ablation.model_copy(update={"setup": setup, "conditions": conditions})


def _existing_conditions(
    root: SweepFolder, keys: list[str]
) -> tuple[Ablation | None, dict[str, SweepFolder]]:
    """The folder's conditions, and where each lies now."""
    if ablation := root.ablation():
        return ablation, {c.name: root.of(c, ablation) for c in ablation.conditions}
    if not root.exists():
        return None, {}
    manifest = root.manifest()
    only = Condition(name="c0", values=_values(keys, {}, manifest.spec), setups={1: manifest.setup})
    ablation = Ablation(
        name=manifest.name,
        spec=manifest.spec,
        base=str(Path.cwd()),
        code=manifest.code,
        conditions=[only],
    )
    return ablation, {only.name: root}


def _has_completed(folder: SweepFolder) -> bool:
    return folder.exists() and folder.results()[0].has_completed


def _values(keys: list[str], ablated: dict[str, Any], spec: dict[str, Any]) -> dict[str, Any]:
    """A key that a condition does not ablate has the value of its sweep file, or the default."""
    return {key: ablated[key] if key in ablated else value_at(spec, key) for key in keys}


def _is_same(
    old: dict[str, Any], old_spec: dict[str, Any], new: dict[str, Any], new_spec: dict[str, Any]
) -> bool:
    """Whether each value is written alike, or reads alike, as two spellings of a path do."""
    for key in new:
        read = value_at(new_spec, key)
        if old[key] != new[key] and (read is None or read != value_at(old_spec, key)):
            return False
    return True

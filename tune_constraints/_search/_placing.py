"""Which sub-folder each condition of an ablation has: the one it ran in before, or a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune_constraints._planning import Plan, changed_settings, refuse_changes
from tune_constraints._search._continuing import check_resumable
from tune_constraints._search._lengthening import is_lengthened
from tune_constraints._spec import in_condition, value_at
from tune_constraints._store import Ablation, Condition, SweepFolder


@dataclass(frozen=True)
class Placement:
    """A folder's conditions under a new sweep file.

    Attributes:
        ablation: The folder's next manifest.
        conditions: The condition of each plan.
        before: The folder's conditions so far. A plain sweep counts as one, `c0`.
    """

    ablation: Ablation
    conditions: list[Condition]
    before: Ablation | None


def is_ablation(plans: Sequence[Plan], folder: SweepFolder) -> bool:
    """Whether the run has sub-folders. A folder that once had conditions keeps them."""
    return bool(plans[0].file.values) or folder.ablation() is not None


def check_folder(
    plans: Sequence[Plan], folder: SweepFolder, accept_changes: bool, rescore: bool = False
) -> None:
    """Refuse the changes that show without the data, and write nothing."""
    if is_ablation(plans, folder):
        place(plans, folder, accept_changes, rescore)
    else:
        _check(plans[0], folder, accept_changes, rescore)


def place(
    plans: Sequence[Plan], root: SweepFolder, accept_changes: bool, rescore: bool
) -> Placement:
    """Match the plans with the folder's conditions, and refuse changes that show without data."""
    file = plans[0].file
    before, folders = _so_far(root, list(file.values))
    keys = list(dict.fromkeys([*(before.keys if before else ()), *file.values]))
    specs = {name: f.manifest().spec if f.exists() else {} for name, f in folders.items()}
    old = [
        Condition(name=c.name, values=_values(keys, c.values, specs[c.name]), dropped=True)
        for c in (before.conditions if before else ())
    ]
    conditions, placed, revised = {c.name: c for c in old}, [], False
    for plan in plans:
        spec = plan.spec.model_dump(mode="json")
        values = _values(keys, plan.file.values, spec)
        free = [c for c in old if conditions[c.name].dropped]
        same = (c.name for c in free if _is_same(c.values, specs[c.name], values, spec))
        name = next(same, f"c{len(conditions)}")
        if name in folders:
            with in_condition(values):
                if _check(plan, folders[name], accept_changes, rescore):
                    revised |= rescore or is_lengthened(folders[name].manifest(), plan)
        conditions[name] = Condition(name=name, values=values)
        placed.append(conditions[name])
    accepted = []
    if not any(condition.name in folders for condition in placed):
        accepted = _changes_besides(keys, plans[0], list(folders.values()))
    elif revised:
        accepted = [
            f"the condition {condition} is not in `ablate`, and would keep its old figures"
            for condition in conditions.values()
            if condition.dropped and folders[condition.name].exists()
        ]
    if not accept_changes:
        refuse_changes(accepted, root.path)
    code = dict(before.code) if before else {}
    for plan in plans:
        code |= plan.code.files
    ablation = Ablation(
        name=before.name if before else file.name,
        spec=dict(file.written),
        base=str(file.base),
        code=code,
        conditions=list(conditions.values()),
        accepted=[*(before.accepted if before else ()), *accepted],
    )
    return Placement(ablation, placed, before)


def _so_far(root: SweepFolder, keys: list[str]) -> tuple[Ablation | None, dict[str, SweepFolder]]:
    """The folder's conditions, and where each lies now."""
    if ablation := root.ablation():
        return ablation, {c.name: root.of(c) for c in ablation.conditions}
    if not root.exists():
        return None, {}
    manifest = root.manifest()
    only = Condition(name="c0", values=_values(keys, {}, manifest.spec))
    ablation = Ablation(
        name=manifest.name,
        spec=manifest.spec,
        base=str(Path.cwd()),
        code=manifest.code,
        conditions=[only],
    )
    return ablation, {only.name: root}


def _check(plan: Plan, folder: SweepFolder, accept_changes: bool, rescore: bool) -> bool:
    records = folder.trials() if folder.exists() else []
    return check_resumable(plan, folder, records, accept_changes, rescore)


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


def _changes_besides(keys: list[str], plan: Plan, folders: list[SweepFolder]) -> list[str]:
    """How `plan` differs from the newest condition with results, outside the ablated keys.

    When every old condition is dropped, none is continued, and so none would notice a change that
    confounds the comparison of old conditions with new.
    """
    if "task.name" in keys:
        keys = [*keys, "task"]  # Another task has other defaults.
    for folder in reversed(folders):
        if folder.exists() and any(record.status == "completed" for record in folder.trials()):
            return changed_settings(folder.manifest(), plan, besides=keys)
    return []

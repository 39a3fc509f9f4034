"""Making a sweep's manifest, and carrying a folder's history into it."""

import platform
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import PurePath
from typing import Any

from tune_constraints.core._records import digest
from tune_constraints.store._fingerprints import with_info
from tune_constraints.store._manifest import Manifest, Provenance
from tune_constraints.training.splits._split import example_files_digest
from tune_constraints.trial._plan import Loaded, Plan
from tune_constraints.trial.changes._changes import comparable_settings
from tune_constraints.trial.changes._corrections import CORRECTIONS, corrections_to_every_trial
from tune_constraints.trial.changes._rule_fingerprint import rule_fingerprints

_LIBRARIES = ("tune-constraints", "torch", "ray", "optuna", "transformers", "datasets", "numpy")
_TEXT_LIBRARIES = ("peft", "sacrebleu", "simplemma", "snowballstemmer", "jsonschema")
_FOLDER_FIELDS = ("id", "name", "created", "shown")
_USED_FILES = ("code", "installed", "files")
_ACCEPTED_CHANGES_KEY = "accepted changes"
_START_FIELDS = {"since", "accepted", "rescored"}


def new_manifest(plan: Plan, loaded: Loaded) -> Manifest:
    """The manifest of this run, as if its folder were new. It lacks the untrained figures."""
    data, spec = loaded.data, plan.spec.model_dump(mode="json")
    names = [[c.name for c in group.constraints] for group in loaded.groups]
    comparable = comparable_settings(plan) | {"data": data.fingerprint()}
    if corrected := corrections_to_every_trial(plan, loaded):
        comparable["corrections"] = corrected
    known = {PurePath(name).name for name in plan.code.files} | {"__init__.py"}
    known |= {f"{name.rpartition('.')[2]}.py" for name in plan.code.installed}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Manifest(
        id=f"{plan.label}-{uuid.uuid4().hex[:12]}",
        name=plan.name,
        task=plan.label,
        created=now,
        since=now,
        spec=spec,
        comparable=with_info(comparable, spec["task"], data.info),
        evaluation=digest([data.evaluation_fingerprint(), names]),
        rules=rule_fingerprints(plan.task, data.info),
        applies={
            name: [group.name for group in loaded.groups if split.has(group.name)]
            for name, split in data.splits.items()
        },
        corrections=[correction.name for correction in CORRECTIONS],
        versions={"python": platform.python_version(), **library_versions()},
        files={k: v for k, v in plan.code.read_files.fingerprints().items() if k not in known},
        example_files={
            k: v for k, split in data.splits.items() if (v := example_files_digest(split))
        },
        code=plan.code.files,
        installed=plan.code.installed,
        origins=plan.code.origins,
        info=data.info,
    )


def with_history(
    new: Manifest,
    last: Manifest,
    setup: int,
    base: Manifest | None = None,
    accepted: Sequence[str] = (),
    rescored: bool = False,
) -> Manifest:
    """`new` as a run of that set-up, in the folder whose manifest is `last`.

    Args:
        base: The set-up that it continues, or from which it takes its trials.
    """
    update: dict[str, Any] = {name: getattr(last, name) for name in _FOLDER_FIELDS}
    update |= {"setup": setup, "accepted": [*accepted], "rescored": rescored}
    update |= {"earlier": [*last.earlier, last.provenance], "origins": last.origins | new.origins}
    if base is not None:
        # Trials may have used a file that this run does not.
        inherited = {
            k: v
            for k, v in base.comparable.items()
            if k.startswith(("code.", _ACCEPTED_CHANGES_KEY))
        }
        if accepted:
            inherited[_ACCEPTED_CHANGES_KEY] = digest(
                [inherited.get(_ACCEPTED_CHANGES_KEY), *accepted]
            )
        update |= {name: getattr(base, name) | getattr(new, name) for name in _USED_FILES}
        update["comparable"] = inherited | new.comparable
        update["parent"] = base.parent if base.setup == setup else base.setup
        update["untrained"] = None if rescored else base.untrained
    manifest = new.model_copy(update=update)
    if not accepted and _without_start_fields(manifest) == _without_start_fields(last):
        return manifest.model_copy(
            update={k: getattr(last, k) for k in ("earlier", *_START_FIELDS)}
        )
    return manifest


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES + _TEXT_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _without_start_fields(provenance: Provenance) -> dict[str, Any]:
    return provenance.model_dump(include=Provenance.model_fields.keys() - _START_FIELDS)

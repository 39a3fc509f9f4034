"""Making a sweep's manifest, and carrying a folder's history into it."""

import platform
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from tune_constraints._planning._plan import Loaded, Plan
from tune_constraints._planning.comparability._corrections import (
    CORRECTIONS,
    corrections_to_every_trial,
)
from tune_constraints._planning.comparability._rule_fingerprint import rule_fingerprints
from tune_constraints._records import digest
from tune_constraints._store import (
    Manifest,
    Provenance,
    code_fingerprint,
    with_info,
)

_LIBRARIES = ("tune-constraints", "torch", "ray", "optuna", "transformers", "datasets", "numpy")
_TEXT_LIBRARIES = ("peft", "sacrebleu", "simplemma", "snowballstemmer", "jsonschema")
_HOW_IT_BEGAN = {"since", "accepted", "rescored"}


def code_texts(plan: Plan) -> dict[str, str]:
    """All the user's code, under its keys in `Manifest.comparable`."""
    classes = {f"the {name}": text for name, text in plan.code.classes.items()}
    code = plan.code.files | plan.code.installed | classes
    return {f"code.{name}": text for name, text in code.items()}


def comparable_settings(plan: Plan) -> dict[str, Any]:
    """The part of `Manifest.comparable` that is known before the data is read."""
    train = plan.spec.train.comparable()
    del train["eval_batch_size"], train["accumulate"]
    settings = {"task": {"name": plan.label, **plan.task.options.comparable()}, "train": train}
    if plan.spec.objective.metric:  # Unlike beta, it changes what a trial records.
        settings["objective"] = {"metric": plan.spec.objective.metric}
    return {
        **dict(_flatten(settings, "")),
        "search.seed": plan.spec.search.seed,
        **{key: code_fingerprint(text) for key, text in code_texts(plan).items()},
    }


def new_manifest(plan: Plan, loaded: Loaded, old: Manifest | None) -> Manifest:
    """The manifest for this run, keeping the identity of the folder's `old` one."""
    data, spec = loaded.data, plan.spec.model_dump(mode="json")
    names = [[c.name for c in group.constraints] for group in loaded.groups]
    known = {k: v for k, v in old.comparable.items() if k.startswith("code.")} if old else {}
    comparable = known | comparable_settings(plan) | {"data": data.fingerprint()}
    if corrected := corrections_to_every_trial(plan, loaded):
        comparable["corrections"] = corrected
    untrained = old.untrained if old else None
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Manifest(
        id=old.id if old else f"{plan.label}-{uuid.uuid4().hex[:12]}",
        name=old.name if old else plan.name,
        task=plan.label,
        created=old.created if old else now,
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
        code=(old.code if old else {}) | plan.code.files,
        origins=(old.origins if old else {}) | plan.code.origins,
        info=data.info,
        untrained=untrained or plan.untrained_metrics(data),
    )


def with_history(
    manifest: Manifest, old: Manifest, accepted: Sequence[str], rescored: bool = False
) -> Manifest:
    """`manifest`, remembering all that the trials of the folder's `old` one were measured under."""
    update: dict[str, Any] = {"earlier": [*old.earlier, old.provenance], "accepted": [*accepted]}
    mixed = [change for each in update["earlier"] for change in each.accepted] + [*accepted]
    if mixed:
        comparable = manifest.comparable | {"accepted changes": digest(mixed)}
        manifest = manifest.model_copy(update={"comparable": comparable})
    if not accepted and not rescored and _substance(manifest) == _substance(old):
        update = {name: getattr(old, name) for name in ("earlier", *_HOW_IT_BEGAN)}
    if rescored:
        update["rescored"] = True
    return manifest.model_copy(update=update)


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES + _TEXT_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _substance(provenance: Provenance) -> dict[str, Any]:
    return provenance.model_dump(include=Provenance.model_fields.keys() - _HOW_IT_BEGAN)


def _flatten(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if f"{prefix}{key}" == "task.data":
            continue  # The fingerprint covers it, whatever the files' names and formats.
        if isinstance(value, dict) and not prefix:
            yield from _flatten(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value

"""The manifest: what a sweep is, as opposed to what it has done."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tune_constraints._records import TrialRecord, digest
from tune_constraints._store._ablation import FORMAT_VERSION, Ablation
from tune_constraints._store._fingerprints import code_fingerprint, with_info
from tune_constraints._wording import explain
from tune_constraints.core import InputError, Objective, TrainOptions


class Provenance(BaseModel):
    """What trials were measured under.

    Attributes:
        since: When the first run under it began.
        spec: The sweep file with its defaults filled in and its paths absolute.
        comparable: Every setting and fingerprint that must be equal for trials to compare, under
            dotted keys: `task.*`, `train.*`, `search.seed`, `data`, `info` and `code.FILE`.
        evaluation: A fingerprint of the validation and test data and the names of the
            constraints. Sweeps that differ in it measure different things.
        rules: A fingerprint of each group's constraints. The first release stored none.
        applies: The groups that apply to each split. The first release stored none.
        corrections: The names of the corrections that the trials had, or did not need.
        accepted: The changes from the provenance before that the user overruled.
        rescored: Whether it began with `--rescore`.
        code: The text of the user's Python files, by relative path. Reading never runs it.
        info: What the task needs, besides its options, to build its model and constraints.
        untrained: The validation metrics of a pretrained model before any training.
    """

    since: str = ""
    spec: dict[str, Any]
    comparable: dict[str, Any] = {}
    evaluation: str = ""
    rules: dict[str, str] = {}
    applies: dict[str, list[str]] = {}
    corrections: list[str] = []
    accepted: list[str] = []
    rescored: bool = False
    versions: dict[str, str] = {}
    code: dict[str, str] = {}
    info: dict[str, Any] = {}
    untrained: dict[str, Any] | None = None

    @property
    def objective(self) -> Objective:
        return Objective.parse(self.spec.get("objective", {}), "objective")

    @property
    def epochs(self) -> int:
        return self.spec.get("train", {}).get("epochs", TrainOptions.model_fields["epochs"].default)

    def notes_since(self, before: "Provenance") -> list[str]:
        """A sentence for each difference from `before` that a reader of the results should know."""
        notes = []
        if self.accepted:
            notes.append(
                "Changes were accepted, so trials that may not compare are ranked together: "
                f"{'; '.join(self.accepted)}."
            )
        elif self.epochs != before.epochs:
            notes.append(f"train.epochs was raised from {before.epochs} to {self.epochs}.")
        if self.rescored:
            notes.append(
                "The completed trials were measured again, with --rescore. Pruned trials, and "
                "epochs other than the selected one, have no weights and keep their old figures."
            )
        if self.objective != before.objective:
            old, new = before.objective, self.objective
            show = repr if str(old) == str(new) else str  # `str` omits some fields.
            note = (
                f"The objective changed from {show(old)} to {show(new)}. Earlier trials were "
                "proposed and pruned for the former."
            )
            if before.spec.get("train", {}).get("select") == "best":
                note += " They keep the epochs that it selected."
            notes.append(note)
        if upgrades := [
            f"{name} from {version} to {self.versions[name]}"
            for name, version in before.versions.items()
            if self.versions.get(name, version) != version
        ]:
            notes.append(f"Library versions changed: {', '.join(upgrades)}.")
        return notes


class Manifest(Provenance):
    """The contents of `manifest.json`: the sweep's identity, and the provenance of its last run.

    Attributes:
        id: Names the sweep's checkpoints in external storage.
        task: The task's name in results tables.
        planned: How many search trials were asked for.
        finished: Whether the last run had nothing left to do when it ended.
        origins: Where the user's named files last lay, for a task that reads data beside them.
        earlier: The provenances before this one, oldest first.
    """

    format_version: int = FORMAT_VERSION
    id: str
    name: str
    task: str
    created: str
    planned: int = 0
    finished: bool = False
    origins: dict[str, str] = {}
    earlier: list[Provenance] = []

    @property
    def provenance(self) -> Provenance:
        """The provenance of the last run. Its number in the ledger is `len(earlier)`."""
        return Provenance(**{name: getattr(self, name) for name in Provenance.model_fields})

    def provenance_of(self, record: TrialRecord) -> Provenance:
        """What the trial's last epoch was measured under."""
        if record.provenance < len(self.earlier):
            return self.earlier[record.provenance]
        return self.provenance

    def accepted_since(self, record: TrialRecord) -> bool:
        """Whether a change was accepted after the trial's last epoch."""
        return any(later.accepted for later in [*self.earlier, self][record.provenance + 1 :])

    def continues(self, other: "Manifest") -> bool:
        """Whether this is the same sweep as `other`, and has forgotten none of its history."""
        history, theirs = [*self.earlier, self.provenance], [*other.earlier, other.provenance]
        return self.id == other.id and history[: len(theirs)] == theirs

    def notes(self) -> list[str]:
        """Dated sentences on all that has changed along the way."""
        return [
            f"{after.since[:10]}: {note}"
            for before, after in pairwise([*self.earlier, self])
            for note in after.notes_since(before)
        ]


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
    """Read a JSON object whose `format_version` is at most `supported`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so tune-constraints did not write it")
    if version > supported:
        raise InputError(
            f"{path} has format version {version}, and this tune-constraints reads up to version "
            f"{supported}. Upgrade tune-constraints to open it."
        )
    return content


def read_manifest(path: Path) -> Manifest | Ablation:
    content = read_versioned(path, FORMAT_VERSION)
    has_conditions = "conditions" in content or content["format_version"] == 3
    model: type[Manifest | Ablation] = Ablation if has_conditions else Manifest
    try:
        manifest = model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {explain(error, model)}") from None
    if isinstance(manifest, Manifest) and not manifest.since:
        manifest.comparable = _fingerprinted_afresh(manifest)
    if isinstance(manifest, Manifest) and "train" in manifest.spec:
        for key, default in TrainOptions.later_defaults().items():
            manifest.spec["train"].setdefault(key, default)
    return manifest


def _fingerprinted_afresh(manifest: Manifest) -> dict[str, Any]:
    """The first release's `comparable`, which has code by its exact text and lacks the info."""
    afresh = {digest(text): code_fingerprint(text) for text in manifest.code.values()}
    comparable = {
        key: afresh.get(value, value) if key.startswith("code.") else value
        for key, value in manifest.comparable.items()
    }
    return with_info(comparable, manifest.spec.get("task", {}), manifest.info)

"""Finding and reading a sweep file, and applying `--set` to it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tune_constraints._spec._blocks import SweepSpec
from tune_constraints._spec._presets import presets
from tune_constraints._spec._yaml import parse_yaml
from tune_constraints._wording import unknown
from tune_constraints.core import InputError

MAX_BYTES = 2**20
SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class SpecFile:
    """A sweep file, its name, and the folder that its paths are relative to.

    Attributes:
        code: The user's Python files, if they come from a sweep's folder and not from `base`.
    """

    spec: SweepSpec
    name: str
    base: Path
    code: Mapping[str, str] = field(default_factory=dict)


def read_spec(source: SpecSource, settings: Sequence[str] = ()) -> SpecFile:
    """Read a path, a preset's name or a dict. `settings` are `KEY=VALUE` with dotted keys."""
    name, base = None, Path.cwd()
    if isinstance(source, Mapping):
        values = source
    else:
        path = Path(source).expanduser()
        if path.is_file():
            base = path.absolute().parent
        elif str(source) in presets():
            path = presets()[str(source)]
        elif path.suffix or len(path.parts) > 1 or path.is_dir():
            raise InputError(f"no such sweep file: {path}")
        else:
            raise InputError(unknown("sweep file or preset", str(source), presets()))
        name, values = path.stem, parse_yaml(_read_bytes(path), str(path))
        if not isinstance(values, dict):
            raise InputError(f"{path} must hold keys such as `task:`, found {values!r:.80}")
    plain = _plain(values)
    for setting in settings:
        _apply(plain, setting, base)
    spec = SweepSpec.parse(plain)
    return SpecFile(spec, name or task_label(spec.task["name"]), base)


def task_label(reference: str) -> str:
    """What results call a task: its built-in name, or the name of the user's class."""
    return reference.rpartition(":")[2]


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the 1 MiB that a sweep file may be")
    return content


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy in JSON's types, in which YAML aliases do not share their values."""

    def convert(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"found {value!r:.80}")

    try:
        return json.loads(json.dumps(values, default=convert))
    except (TypeError, ValueError) as error:
        raise InputError(f"a sweep holds only text, numbers, lists and keys: {error}") from None


def _apply(values: dict[str, Any], setting: str, base: Path) -> None:
    dotted, equals, text = setting.partition("=")
    *parents, last = keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set takes KEY=VALUE, such as train.epochs=4, found {setting!r}")
    value = _plain({"value": parse_yaml(text, f"--set {dotted}")})["value"]
    if keys[0] == "task" and isinstance(value, str) and any(mark in value for mark in "./"):
        value = _from_current_folder(value, base)
    target: Any = values
    for depth, key in enumerate(parents):
        slot = _slot(target, key, dotted)
        inner = target[slot] if isinstance(target, list) else target.get(slot)
        if isinstance(inner, str) and keys[0] == "task":
            inner = {"path" if depth else "name": inner}
        if not isinstance(inner, dict) and not (isinstance(inner, list) and keys[0] == "task"):
            inner = {}
        target[slot] = inner
        target = inner
    if keys[0] == "space" and last in ("log", "uniform", "int"):
        target.clear()  # One kind of range replaces another.
    if parents == ["space"] and last in ("weight", "lambda"):  # Two names for one key.
        target.pop("lambda" if last == "weight" else "weight", None)
    target[_slot(target, last, dotted)] = value


def _slot(target: Any, key: str, dotted: str) -> Any:
    if not isinstance(target, list):
        return key
    if not key.isdecimal() or int(key) >= len(target):
        raise InputError(f"--set {dotted}: {key!r} must be an index from 0 to {len(target) - 1}")
    return int(key)


def _from_current_folder(value: str, base: Path) -> str:
    """A path typed in a shell may be relative to the shell's folder, not to the sweep file."""
    path = value.rpartition(":")[0] if ".py:" in value else value
    if os.path.exists(path) and not os.path.exists(base / path):  # noqa: PTH110 (never raises)
        return str(Path.cwd() / value)
    return value

"""The sweep file that trains one configuration again."""

import ast
from pathlib import PurePath
from typing import Any

from tune_constraints._records import AXES, BASELINE
from tune_constraints._store import Manifest


def sweep_file_for(manifest: Manifest, params: dict[str, Any]) -> str:
    """The manifest's sweep file as YAML, with its space fixed to `params`."""
    import yaml

    spec = {key: value for key, value in manifest.spec.items() if key != "storage"}
    axes = {axis: _reference(axis, params[axis], manifest) for axis in AXES if axis in params}
    spec["space"] = _nested(params | axes)
    spec["search"] = {"algorithm": "grid", "seed": spec.get("search", {}).get("seed", 0)}
    if "data" in spec.get("task", {}):
        spec["task"] = spec["task"] | {"data": _without_unset(spec["task"]["data"])}
    spec["scheduler"] = {"name": "none"}
    spec = {key: value for key, value in spec.items() if value is not None}
    return yaml.safe_dump(
        spec, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )


def _without_unset(value: Any) -> Any:
    """A data source has a dozen keys, nearly all unset. Elsewhere a null may undo a default."""
    if isinstance(value, dict):
        return {key: _without_unset(item) for key, item in value.items() if item not in (None, {})}
    return list(map(_without_unset, value)) if isinstance(value, list) else value


def _reference(axis: str, name: str, manifest: Manifest) -> str | list[str]:
    """How the sweep file spells an axis value: a user's class by `file.py:Class`, not by name."""
    given = manifest.spec.get("space", {}).get(axis, [])
    given = given if isinstance(given, list) else [given]
    references = [value for value in given if ":" in str(value)]
    if name in given or name == BASELINE or not references:
        return name
    declared = {value: _declared_name(value, manifest.code) for value in references}
    # The source of an installed class is not in the manifest, so several may remain possible.
    possible = [value for value in references if declared[value] == name]
    if not possible:
        possible = [value for value in references if declared[value] is None]
    if len(possible) == 1:
        return possible[0]
    return possible or name


def _declared_name(reference: str, code: dict[str, str]) -> str | None:
    """The `name` that the class declares, read from the source without running it."""
    file, _, cls = reference.rpartition(":")
    texts = [text for path, text in code.items() if PurePath(path).name == PurePath(file).name]
    try:
        nodes = [node for text in texts for node in ast.parse(text).body]
    except (SyntaxError, ValueError):
        return None
    for node in nodes:
        if not isinstance(node, ast.ClassDef) or node.name != cls:
            continue
        for line in node.body:
            match line:
                case ast.Assign([ast.Name("name")], ast.Constant(str(name))):
                    return name
                case ast.AnnAssign(ast.Name("name"), _, ast.Constant(str(name))):
                    return name
    return None


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, last = key.split(".")
        if any(".".join(parents[: depth + 1]) in flat for depth in range(len(parents))):
            parents, last = [], key  # Its parent has a value of its own.
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[last] = value
    return nested

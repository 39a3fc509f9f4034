"""Ray's private names stay in one module."""

import ast
import re
from pathlib import Path

import pytest

import tune_constraints

PACKAGE = Path(tune_constraints.__file__).parent
INTERNALS = PACKAGE / "sweep" / "_ray" / "_internals.py"
PRIVATE = re.compile(r"\b(ray|tune)(\.\w+)*\._(?!_)|\btemporary_state\b|^unittest\.mock\b")


def private_uses(source):
    """Private paths, patching, and the options of `ray.init` that begin with an underscore."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.append(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("ray.init", "local_ray"):
            names += [f"ray.init.{keyword.arg}" for keyword in node.keywords]
    return [n for n in names if PRIVATE.search(n) or n in ("_temp_dir", "_system_config")]


def test_only_one_module_uses_them():
    found = {path: private_uses(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    assert found.pop(INTERNALS)
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "ray._private.state.state",
        "import ray._common.usage",
        "from ray.tune import _internal",
        "from unittest import mock",
        "patch('ray._private.node.Node.start_monitor')",
        "ray.init(_node_ip_address=address)",
        "options = {'_system_config': {}}",
        "trial.temporary_state.ray_actor",
    ],
)
def test_each_kind_of_use_is_noticed(source):
    assert private_uses(source)

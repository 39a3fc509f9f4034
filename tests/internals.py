"""The package's private names, for the tests that cannot reach a behaviour through public ones.

`from tests.internals import Ledger` finds the one module that defines the name, so code can move
between modules with no change to the tests.
"""

import re
from collections import defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path

import tune_constraints

_DEFINITION = re.compile(r"^(?:(?:def|class) (\w+)|(\w+)(?::.*)? = )", re.MULTILINE)


@cache
def _homes():
    package, homes = Path(tune_constraints.__file__).parent, defaultdict(set)
    for file in package.rglob("*.py"):
        module = ".".join(file.relative_to(package.parent).with_suffix("").parts)
        for definition in _DEFINITION.findall(file.read_text(encoding="utf-8")):
            homes["".join(definition)].add(module.removesuffix(".__init__"))
    return homes


def _home_of(name):
    homes = sorted(_homes().get(name, ()))
    if len(homes) != 1:
        raise ImportError(f"{name} must be defined in one module, and is in {homes}")
    return import_module(homes[0])


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_home_of(name), name)


def patch_internal(monkeypatch, name, value):
    """Replace a constant or a function in the module that defines it."""
    monkeypatch.setattr(_home_of(name), name, value)

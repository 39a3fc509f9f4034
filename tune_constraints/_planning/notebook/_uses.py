"""The global names that a definition uses."""

import ast
import copy
import dis
import inspect
from collections.abc import Collection, Iterator, Sequence
from types import CodeType, ModuleType
from typing import NamedTuple

from tune_constraints._planning.notebook._source import Definition

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Uses(NamedTuple):
    """Those that must exist when it is defined, and those needed only when it is called."""

    defining: list[str]
    calling: list[str]


def uses(node: Definition) -> Uses:
    code = compile(ast.Module([node], []), "<notebook>", "exec", dont_inherit=True)
    found = set(_loaded(code, False))
    return Uses(
        sorted(name for name, in_call in found if not in_call),
        sorted(name for name, in_call in found if in_call),
    )


def submodules(node: Definition, name: str, package: ModuleType) -> set[str]:
    """The modules that `node` reaches through the variable `name`, as in `sklearn.metrics.auc`."""
    found = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute):
            root, *path = ast.unparse(part).split(".")
            module: object = package if root == name else None
            for attribute in path:
                module = getattr(module, attribute, None) if inspect.ismodule(module) else None
            if inspect.ismodule(module) and module.__name__ == ".".join([package.__name__, *path]):
                found.add(module.__name__)
    return found


def only_for_loading(classes: Sequence[Definition], hooks: Collection[str]) -> set[str]:
    """`load`, and the methods of a task's `classes` that no other of its `hooks` leads to."""
    members = [member for node in classes for member in node.body]
    unreached = {m.name for m in members if isinstance(m, ast.FunctionDef)} - set(hooks) | {"load"}
    while True:
        reached = [member for member in members if getattr(member, "name", None) not in unreached]
        parts = [part for member in reached for part in ast.walk(member)]
        named = {part.attr for part in parts if isinstance(part, ast.Attribute)}
        named |= {part.id for part in parts if isinstance(part, ast.Name)}
        if not named & unreached - {"load"}:
            return unreached
        unreached -= named - {"load"}


def without_bodies(node: Definition, methods: Collection[str]) -> Definition:
    """A copy of a class in which these methods do nothing."""
    node = copy.deepcopy(node)
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and member.name in methods:
            member.body = [ast.copy_location(ast.Pass(), member)]
    return node


def _loaded(code: CodeType, in_call: bool) -> Iterator[tuple[str, bool]]:
    own = set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            own.add(step.argval)
        elif step.opname in _LOADS and step.argval not in own:
            yield step.argval, in_call
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            is_comprehension = inner.co_name.startswith("<") and inner.co_name != "<lambda>"
            is_function = bool(inner.co_flags & inspect.CO_OPTIMIZED) and not is_comprehension
            yield from _loaded(inner, in_call or is_function)

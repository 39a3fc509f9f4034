"""The statements by which a notebook defines a name, and the global names that they use."""

import ast
import copy
import dis
import inspect
import linecache
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

from tune_constraints.store._fingerprints import parse_quietly

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Notebook:
    """The module `__main__`, with the cells that have run in it. A script is one cell."""

    def __init__(self) -> None:
        self.variables = vars(sys.modules["__main__"])

    def defines(self, name: str) -> bool:
        """Whether the variable is a class or function that was defined here under that name."""
        value = self.variables[name]
        if not isinstance(value, type) and self.function_in(value) is None:
            return False
        return value.__module__ == "__main__" and getattr(value, "__qualname__", None) == name

    def function_in(self, value: object) -> FunctionType | None:
        """The function that `value` is or wraps, if it is the notebook's own."""
        function = unwrapped(value)
        return function if function and function.__globals__ is self.variables else None

    def definition(self, name: str) -> Definition | None:
        """The statement that made a name which it `defines`; None if its text was not kept."""
        value = self.variables[name]
        members = vars(value).values() if isinstance(value, type) else [value]
        functions = [function for function in map(self.function_in, members) if function]
        # A function knows its cell, which may not be the last to have defined the name.
        for code in (function.__code__ for function in functions):
            for node in _definitions("".join(linecache.getlines(code.co_filename)), name):
                first = min(part.lineno for part in [node, *node.decorator_list])
                if first <= code.co_firstlineno <= (node.end_lineno or first):
                    return node
        nodes = [node for cell in self._cells for node in _definitions(cell, name)]
        return nodes[-1] if nodes else None

    def import_of(self, name: str) -> str | None:
        """The statement that imported the variable, which names its public home."""
        value = self.variables[name]
        if isinstance(value, ModuleType):
            return (
                f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"
            )
        for module, alias in self._imports:
            if name == (alias.asname or alias.name) or alias.name == "*":
                original = name if alias.name == "*" else alias.name
                if getattr(sys.modules.get(module), original, self) is value:
                    return f"from {module} import {original}" + (
                        f" as {name}" if alias.asname else ""
                    )
        return None

    def is_beside(self, module: str) -> bool:
        """Whether the module lies in the notebook's own folder."""
        script = self.variables.get("__file__")
        top = (Path(script).resolve().parent if script else Path.cwd()) / module.partition(".")[0]
        return top.with_suffix(".py").is_file() or any(top.glob("*.py"))

    @cached_property
    def _cells(self) -> list[str]:
        if "_ih" in self.variables:  # IPython's inputs, with its magics turned into Python.
            return list(self.variables["_ih"])
        if sys.argv[:1] == ["-c"]:
            return [sys.orig_argv[-len(sys.argv)]]
        return ["".join(linecache.getlines(self.variables.get("__file__", "")))]

    @cached_property
    def _imports(self) -> list[tuple[str, ast.alias]]:
        imports = [
            (node.module, alias)
            for cell in self._cells
            for node in _statements(cell)
            if isinstance(node, ast.ImportFrom) and node.module and not node.level
            for alias in node.names
        ]
        return sorted(imports, key=lambda pair: pair[0])  # Whatever order the cells ran in.


def unwrapped(value: object) -> FunctionType | None:
    """The function that `value` is or wraps, as a decorator or a property does."""
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, cached_property):
        value = value.func
    # A plain `getattr` would trouble objects that make up attributes.
    while inspect.getattr_static(value, "__wrapped__", None) is not None:
        value = value.__wrapped__  # type: ignore[attr-defined]
    return value if isinstance(value, FunctionType) else None


def _definitions(cell: str, name: str) -> list[Definition]:
    return [
        node for node in _statements(cell) if isinstance(node, Definition) and node.name == name
    ]


def _statements(cell: str) -> list[ast.AST]:
    with suppress(SyntaxError, ValueError):  # Such a cell never ran.
        return list(_at_top_level(parse_quietly(cell)))
    return []


def _at_top_level(parent: ast.AST) -> Iterator[ast.AST]:
    """The statements that bind global names, also those under `if`, `try` or `with`."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.expr):
            yield node
            if not isinstance(node, Definition):
                yield from _at_top_level(node)


class Step(NamedTuple):
    """One step into a value: `x[key]`, `x.get(key)`, `key in x`, `x.key` or `len(x)`."""

    kind: Literal["item", "get", "in", "attribute", "len"]
    key: Any = None


Read = tuple[Step, ...]
"""The steps that the source spells out after a name. Whatever they lead to may be used whole."""


class Use(NamedTuple):
    """One place at which a global name is read.

    Attributes:
        in_call: Whether that happens only when the definition is called.
    """

    node: ast.Name
    read: Read
    in_call: bool


def uses(definition: Definition) -> list[Use]:
    """In the order of their names. The compiler says which names are global."""
    code = compile(ast.Module([definition], []), "<notebook>", "exec", dont_inherit=True)
    places = dict(_loaded(code, False))
    parents = {child: node for node in ast.walk(definition) for child in ast.iter_child_nodes(node)}
    name_uses = [
        Use(node, tuple(_steps(node, parents)), places[place])
        for node in ast.walk(definition)
        if isinstance(node, ast.Name)
        and (place := (node.id, node.lineno, node.col_offset)) in places
    ]
    return sorted(name_uses, key=lambda use: use.node.id)


def mentions(definition: Definition) -> set[str]:
    """The attributes and texts by which the code may reach a method or an entry."""
    names = set()
    for node in ast.walk(definition):
        match node:
            case ast.Attribute(_, name, ast.Load()) | ast.Constant(str(name)):
                names.add(name)
            case ast.ClassDef(body=members):  # Its body names its members without `self`.
                parts = (p for m in members if not isinstance(m, Definition) for p in ast.walk(m))
                names |= {
                    p.id for p in parts if isinstance(p, ast.Name) and type(p.ctx) is ast.Load
                }
    return names


def attributes_read(definition: Definition) -> set[str]:
    """The `mentions` that may be attributes, as the key in `CONFIG["url"]` is not."""
    definition = copy.deepcopy(definition)
    for node in ast.walk(definition):
        match node:
            case ast.Subscript(_, ast.Constant() as key):
                key.value = None
            case ast.Call(ast.Attribute(_, "get"), [ast.Constant() as key, *_]):
                key.value = None
    return mentions(definition)


def looks_up_methods(definition: Definition) -> bool:
    """Whether it has `getattr(self, name)` with a name that it computes."""
    for node in ast.walk(definition):
        match node:
            case ast.Call(ast.Name("getattr"), [ast.Name("self"), name, *_]):
                if not isinstance(name, ast.Constant):
                    return True
    return False


def submodules(node: Definition, name: str, package: ModuleType) -> set[str]:
    """The modules that `node` reaches through the variable `name`, as in `sklearn.metrics.auc`."""
    modules = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute):
            root, *path = ast.unparse(part).split(".")
            module: object = package if root == name else None
            for attribute in path:
                module = getattr(module, attribute, None) if inspect.ismodule(module) else None
            if inspect.ismodule(module) and module.__name__ == ".".join([package.__name__, *path]):
                modules.add(module.__name__)
    return modules


def without_bodies(node: Definition, methods: Collection[str]) -> Definition:
    """A copy of a class in which these methods do nothing."""
    node = copy.deepcopy(node)
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and member.name in methods:
            member.body = [ast.copy_location(ast.Pass(), member)]
    return node


def attributes_set(node: ast.ClassDef) -> Iterator[tuple[str, ast.AST]]:
    """Each attribute that a class sets, on itself or on `self`, with the expression for it.

    A method counts as an attribute whose expression is the defaults of its arguments.
    """
    for member in node.body:
        is_method = isinstance(member, ast.FunctionDef)
        if isinstance(member, ast.FunctionDef):
            yield member.name, member.args
        for part in ast.walk(member) if is_method else [member]:
            if isinstance(part, ast.Assign | ast.AnnAssign) and part.value is not None:
                for target in part.targets if isinstance(part, ast.Assign) else [part.target]:
                    if isinstance(target, ast.Attribute):
                        yield target.attr, part.value
                    elif isinstance(target, ast.Name) and not is_method:
                        yield target.id, part.value


def _steps(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> Iterator[Step]:
    while step := _step(node, parents):
        yield step[0]
        node = step[1]


def _step(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> tuple[Step, ast.AST] | None:
    """The step that is taken from `node`, and the expression for its result."""
    parent = parents[node]
    try:
        match parent, parents.get(parent):
            case ast.Subscript(value, key, ast.Load()), _ if value is node:
                return Step("item", _constant(key)), parent
            case ast.Attribute(_, "get"), ast.Call(method, [key, *_]) as call if method is parent:
                return Step("get", _constant(key)), call
            case ast.Attribute(_, name, ast.Load()), _:
                return Step("attribute", name), parent
            case ast.Call(ast.Name("getattr" | "hasattr"), [value, key, *_]), _ if value is node:
                return Step("attribute", _constant(key)), parent
            case ast.Compare(key, [ast.In() | ast.NotIn()], [value]), _ if value is node:
                return Step("in", _constant(key)), parent
            case ast.Call(ast.Name("len"), [value]), _ if value is node:
                return Step("len"), parent
    except ValueError:  # The key is computed.
        pass
    return None


def _constant(node: ast.expr) -> Any:
    value = ast.literal_eval(node)
    if not isinstance(value, str | int):
        raise ValueError
    return value


def _loaded(code: CodeType, in_call: bool) -> Iterator[tuple[tuple[Any, ...], bool]]:
    assigned = set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            assigned.add(step.argval)
        elif step.opname in _LOADS and step.argval not in assigned and step.positions:
            yield (step.argval, step.positions.lineno, step.positions.col_offset), in_call
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            is_comprehension = inner.co_name.startswith("<") and inner.co_name != "<lambda>"
            is_function = bool(inner.co_flags & inspect.CO_OPTIMIZED) and not is_comprehension
            yield from _loaded(inner, in_call or is_function)

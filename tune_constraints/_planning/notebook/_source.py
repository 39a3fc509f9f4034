"""The statements by which a notebook, or the script that is running, defined its names."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType

from tune_constraints._store import parse_quietly

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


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
        functions = [found for found in map(self.function_in, members) if found]
        # A function knows its cell, which may not be the last to have defined the name.
        for code in (function.__code__ for function in functions):
            for node in _definitions("".join(linecache.getlines(code.co_filename)), name):
                first = min(part.lineno for part in [node, *node.decorator_list])
                if first <= code.co_firstlineno <= (node.end_lineno or first):
                    return node
        found = [node for cell in self._cells for node in _definitions(cell, name)]
        return found[-1] if found else None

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
        found = [
            (node.module, alias)
            for cell in self._cells
            for node in _statements(cell)
            if isinstance(node, ast.ImportFrom) and node.module and not node.level
            for alias in node.names
        ]
        return sorted(found, key=lambda pair: pair[0])  # Whatever order the cells ran in.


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

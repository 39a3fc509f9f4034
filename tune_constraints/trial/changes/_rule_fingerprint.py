"""A fingerprint of the constraints themselves, wherever their parts came from."""

import ast
import functools
import hashlib
import inspect
import re
import tokenize
from collections.abc import Iterator, Mapping
from enum import Enum
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tune_constraints.constraints
from tune_constraints.constraints import Fact, Formula, Given, Head, Heads, Is, Rule
from tune_constraints.core import Settings
from tune_constraints.core._records import digest
from tune_constraints.devices._seeding import keeping_generators, seed_globals
from tune_constraints.store._fingerprints import parse_quietly, syntax
from tune_constraints.training import Task

_OUR_PACKAGE = "tune_constraints"


def rule_fingerprints(task: Task, info: Mapping[str, Any]) -> dict[str, str]:
    """For each group, a fingerprint of its formulas and of the code of its degrees and solvers."""
    with keeping_generators():
        seed_globals(0)
        constraints = list(task.constraints(info))
    groups: dict[str, list[Any]] = {}
    for constraint in constraints:
        parts = [constraint.name, describe_code(constraint._degree)]
        if isinstance(constraint, Rule):
            parts += [_describe_formula(constraint.formula), describe_code(constraint.solver)]
        groups.setdefault(constraint.group, []).append(parts)
    return {group: digest(parts) for group, parts in groups.items()}


def _describe_formula(formula: Formula) -> Any:
    if _package(type(formula)) != _OUR_PACKAGE:
        return describe_code(formula)
    if isinstance(formula, Is):
        atom = ["Is", formula.labels.tolist(), formula.positions.tolist(), formula.offset]
        if formula.head is not None:
            atom.append(_describe_head(formula.head))
        if formula.given is not None:
            atom.append(_describe_given(formula.given))
        return atom
    if isinstance(formula, Fact):
        return ["Fact", formula.values.tolist(), _describe_given(formula.given)]
    parts = [_describe_formula(part) for part in formula.parts]
    return [_public_name(type(formula)), getattr(formula, "over", None), parts]


def _describe_head(head: Head) -> Any:
    return [head.name, list(head.labels), head.positions, head.start, head.step]


def _describe_given(given: Given) -> Any:
    return [given.name, None if given.entries is None else given.entries.tolist()]


def _public_name(cls: type) -> str:
    """The name of the nearest public class, since a private one may be renamed."""
    public = tune_constraints.constraints.__all__
    return next(base.__name__ for base in cls.__mro__ if base.__name__ in public)


def describe_code(value: Any) -> Any:
    """A user's function or object as JSON. Ours give None, as `CORRECTIONS` tracks changes."""
    inner = value
    while isinstance(inner, functools.partial):
        inner = inner.func
    if value is None or _package(inner) == _OUR_PACKAGE:
        return None
    return _Describer(_package(inner)).describe(value)


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _library_name(value: Any) -> str:
    """What a library's function or object counts as. Our private classes may be renamed."""
    if inspect.isroutine(value):
        return value.__name__
    name = type(value).__name__
    if _package(type(value)) == _OUR_PACKAGE and name not in tune_constraints.constraints.__all__:
        return _OUR_PACKAGE
    return name


class _Describer:
    """Turns code, and the values that it refers to, into JSON values.

    It follows functions and objects within the package `home`. Those of libraries count by name.
    """

    def __init__(self, home: str) -> None:
        self._home = home
        self._seen: dict[int, Any] = {}  # It holds each value, so that no id is used twice.

    def describe(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return [value.name, self.describe(value.value)]
        if isinstance(value, Tensor):
            return self.describe(value.to_dense().to(torch.complex128).numpy(force=True))
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, np.ndarray | np.generic):
            return self.describe(value.tolist())
        if value is None or isinstance(value, int | float | str | bytes | range | slice):
            return ascii(value)
        if isinstance(value, re.Pattern):
            return [ascii(value.pattern), value.flags]
        if isinstance(value, set | frozenset):
            return sorted(digest(_Describer(self._home).describe(item)) for item in value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if isinstance(value, dict):
            pairs = sorted(value.items(), key=lambda pair: ascii(pair[0]))
            return [self.describe(pair) for pair in pairs]
        if isinstance(value, Task):
            return "task"  # Its options and its code have fingerprints of their own.
        if isinstance(value, Settings):
            return value.comparable()
        if isinstance(value, Formula) and _package(type(value)) == _OUR_PACKAGE:
            return _describe_formula(value)
        if isinstance(value, Head):
            return _describe_head(value)
        if isinstance(value, Heads):
            return [_describe_head(head) for head in value.values()]
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if inspect.ismodule(value):
            return "module"
        if _package(value) != self._home:
            return _library_name(value)
        if hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        if isinstance(value, FunctionType):
            defaults = value.__defaults__, value.__kwdefaults__
            return [_source(value.__code__), self.describe((defaults, _referred_to(value)))]
        if isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if k == "__call__" or k[:2] != "__"}
            return self.describe((members, value.__bases__))
        return self.describe((type(value), getattr(value, "__dict__", None)))


def _referred_to(function: FunctionType) -> dict[str, Any]:
    """The values of the globals and of the enclosing variables that a function names."""
    code, scope = function.__code__, function.__globals__
    values: dict[str, Any] = {name: scope[name] for name in _names(code) if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # The variable was never assigned.
            continue
    return {name: value for name, value in values.items() if not name.startswith("__")}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _source(code: CodeType) -> Mapping[str, Any] | None:
    """The syntax of the innermost definition around `code`; None if its file is not at hand."""
    try:
        with tokenize.open(code.co_filename) as file:
            tree = parse_quietly(file.read())
    except (OSError, SyntaxError, ValueError):
        return None
    definitions: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            lines = [node.lineno, *(decorator.lineno for decorator in node.decorator_list)]
            if min(lines) == code.co_firstlineno:
                definitions.append(node)
        elif isinstance(node, ast.Lambda) and _is_code_of(node, code):
            definitions.append(node)
    return {"syntax": syntax(definitions[-1])} if definitions else None


def _is_code_of(node: ast.Lambda, code: CodeType) -> bool:
    """Several lambdas may share a line, so this goes by the columns of the instructions."""
    if code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    body = node.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return all(
        first <= (line, column) < last
        for line, _, column, end in code.co_positions()
        if line is not None and column is not None and end
    )

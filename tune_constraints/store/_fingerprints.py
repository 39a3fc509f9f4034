"""Fingerprints of what a manifest stores, which can be taken without running any of it."""

import ast
import re
import warnings
from collections.abc import Mapping
from typing import Any

from tune_constraints.core._records import digest

_IGNORED_AST_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def code_fingerprint(text: str) -> str:
    """Equal for Python sources that differ only in comments, formatting and docstrings."""
    try:
        return digest(syntax(parse_quietly(text)))
    except (SyntaxError, ValueError, RecursionError):
        return digest(text)


def parse_quietly(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Importing the code gives the same warnings.
        return ast.parse(text)


def syntax(node: Any) -> Any:
    """A syntax tree as JSON values.

    Unlike `ast.dump` it is the same in every Python, because it leaves out the empty fields that
    newer versions add.
    """
    if isinstance(node, list):
        return [syntax(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ["Constant", ascii(node.value)]
    if not isinstance(node, ast.AST):
        return node
    fields = {k: syntax(v) for k, v in ast.iter_fields(node) if k not in _IGNORED_AST_FIELDS}
    if isinstance(node, ast.JoinedStr):  # Some versions of 3.12 end a format with an empty string.
        fields["values"] = [part for part in fields["values"] if part != ["Constant", "''"]]
    return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]


def with_info(
    comparable: Mapping[str, Any], task: Mapping[str, Any], info: Mapping[str, Any]
) -> dict[str, Any]:
    """`comparable`, completed by what `Data.info` says of the sweep file's `task` block.

    A built-in task's info follows from its options and its data, which are compared themselves.
    Where the info names the encoder's commit, that counts and `task.revision`, one of many ways to
    ask for it, does not.
    """
    completed, built_in = dict(comparable), ":" not in task.get("name", "")
    if "task.revision" in completed and (built_in or _COMMIT.fullmatch(str(info.get("revision")))):
        completed["task.revision"] = None
    if not built_in and (exact := exact_info(info)):
        completed["info"] = digest(exact)
    return completed


def exact_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """The info without a `Standardiser`'s statistics, whose last bits differ between machines."""
    fitted = info.get("standardiser")
    if isinstance(fitted, dict) and fitted.keys() == {"mean", "scale"}:
        return {key: value for key, value in info.items() if key != "standardiser"}
    return dict(info)


def _does_nothing(node: Any) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)

"""Filtering a results table by an expression that cannot run code."""

import ast
import re

import pandas as pd

from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown

_MAX_LENGTH = 2000
_STRING_OR_QUOTED_NAME = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|`([^`]*)`|([&|])""")
_TERMS = (ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple)
_LOGIC = (ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Invert)
_COMPARISONS = (ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn)
_ARITHMETIC = (ast.BinOp, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.Div)
_ALLOWED = _TERMS + _LOGIC + _COMPARISONS + _ARITHMETIC
_HELP = (
    "A query has columns, numbers, quoted text, comparisons, `in`, `and`, `or`, `not`, + - * / "
    "and COLUMN.isna() or .notna(), as in: loss == 'soft' and violation < 0.05"
)


def select(results: pd.DataFrame, query: str) -> pd.DataFrame:
    """The rows for which `query` holds, in a subset of `DataFrame.query`'s language.

    pandas would call any method named in it, so it gets only an expression that has been checked,
    over columns under names of our own.
    """
    if len(query) > _MAX_LENGTH:
        raise InputError(f"--query may have {_MAX_LENGTH} characters, found {len(query)}")
    quoted: dict[str, str] = {}

    def rewrite(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[1] or {"&": " and ", "|": " or "}[match[3]]
        name = f"_quoted{len(quoted)}"
        quoted[name] = match[2]
        return name

    try:
        tree = ast.parse(_STRING_OR_QUOTED_NAME.sub(rewrite, query).strip(), mode="eval")
        checker = _Checker(results, quoted)
        expression = ast.unparse(checker.visit(tree))
        columns = pd.DataFrame(checker.columns, index=results.index)
        mask = columns.eval(expression, engine="python", local_dict={}, global_dict={})
    except InputError as error:
        raise InputError(f"--query {query!r}: {error}") from None
    except Exception as error:  # pandas raises many kinds for operands that do not fit.
        raise InputError(f"--query {query!r} cannot be evaluated: {error}. {_HELP}") from None
    if not isinstance(mask, pd.Series) or not pd.api.types.is_bool_dtype(mask):
        raise InputError(f"--query {query!r} is not a condition on a row. {_HELP}")
    return results[mask.fillna(False)]


class _Checker(ast.NodeTransformer):
    def __init__(self, results: pd.DataFrame, quoted: dict[str, str]) -> None:
        self._results, self._quoted = results, quoted
        self.columns: dict[str, pd.Series] = {}

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _ALLOWED):
            raise InputError(f"{ast.unparse(node) or 'that operator'} is not allowed. {_HELP}")
        return super().generic_visit(node)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        return self._bind(self._column(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A dotted setting, such as group_weights.symmetry."""
        return self.visit_Name(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(column, "isna"), [], []):
                return self._bind(self._column(column).isna())
            case ast.Call(ast.Attribute(column, "notna"), [], []):
                return self._bind(self._column(column).notna())
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        checked = self.generic_visit(node)
        for part in ast.walk(checked):
            text = isinstance(part, ast.Constant) and not isinstance(part.value, int | float)
            if isinstance(part, ast.Name):
                text = not pd.api.types.is_numeric_dtype(self.columns[part.id])
            if text or isinstance(part, ast.List | ast.Tuple):
                raise InputError("arithmetic works on numbers only")
        return checked

    def _column(self, node: ast.expr) -> pd.Series:
        name = ast.unparse(node)
        name = self._quoted.get(name, name)
        if name not in self._results.columns:
            message = unknown("column", name, map(str, self._results.columns))
            raise InputError(f"{message}. Text goes in quotes")
        values = self._results[name]
        return values.astype(float) if values.dtype == "Int64" else values

    def _bind(self, values: pd.Series) -> ast.Name:
        name = f"c{len(self.columns)}"
        self.columns[name] = values
        return ast.Name(name)

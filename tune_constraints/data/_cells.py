"""Integers and lists in a table's cells, however the program that wrote it spells them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+""")


def as_integer(cell: Any) -> int | None:
    """The integer that a cell holds, also as "2" or as a spreadsheet's 2.0; otherwise None."""
    match = re.fullmatch(r"([+-]?[0-9]{1,18})(?:[.,]0{1,2})?", str(cell).strip())
    return int(match[1]) if match else None


def as_list(cell: Any) -> list[Any] | None:
    """The list that a cell holds, also as JSON or as pandas or NumPy prints it; otherwise None."""
    if isinstance(cell, str) and _is_bracketed(cell):
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell))
        return printed_list(cell)
    return cell if isinstance(cell, list) else None


def printed_list(text: str) -> list[Any] | None:
    """The items, if `text` is a list as pandas or NumPy writes one into a CSV file."""
    inner = text[1:-1]
    if _is_bracketed(text) and not _LIST_ITEM.sub("", inner).strip(", \n"):
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(item) for item in _LIST_ITEM.findall(inner)]
    return None


def _is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def as_literal(text: str) -> Any:
    """The value that Python printed as `text`; None if there is none."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text.strip())
    return None

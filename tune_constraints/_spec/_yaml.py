"""YAML as people expect it: `1e-4` is a number, `no` is a word, and a repeated key is an error."""

import re
from typing import Any

import yaml

from tune_constraints._files import MAX_NESTING
from tune_constraints.core import InputError

MAX_VALUES = 200_000
MAX_CHARACTERS = 2**24
MAX_DIGITS = 300  # A float holds 308.

_TOO_DEEP = f"lists and keys are nested more than {MAX_NESTING} levels deep"
_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]+)*",
    "float": r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.inf)|\.nan",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {
        None: [(_TAG + tag, re.compile(f"^({pattern})$")) for tag, pattern in _SCALARS.items()]
    }

    def __init__(self, source: str | bytes) -> None:
        super().__init__(source)
        self._level = 0
        if isinstance(source, bytes):
            # A file pasted from a web page is often indented with no-break spaces.
            self.buffer = self.buffer.replace("\N{NO-BREAK SPACE}", " ")

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._level += 1
        if self._level > MAX_NESTING + 1:  # It recurses, so the depth cannot wait for the rest.
            raise _error_at(parent.start_mark, _TOO_DEEP)
        node = super().compose_node(parent, index)
        self._level -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _error_at(key.start_mark, f"the key {key.value!r} is given twice")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: yaml.Node) -> int:
    if len(node.value) > MAX_DIGITS:
        raise _error_at(node.start_mark, f"a number has more than {MAX_DIGITS} digits")
    return int(node.value)


_Loader.add_constructor(_TAG + "int", _integer)


def parse_yaml(source: str | bytes, where: str) -> Any:
    """Plain values from text or from a file's bytes. Errors name `where` and the line."""
    try:
        root = yaml.compose(source, _Loader)
        _refuse_huge(root, where)
        return None if root is None else _Loader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (indent with spaces, not tabs)" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{where}{line}: {error.problem}{hint}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if isinstance(source, bytes) and isinstance(error.__context__, UnicodeDecodeError):
            number = source.count(b"\n", 0, error.__context__.start) + 1
            message = f"{where}, line {number}: not UTF-8 text; save the file as UTF-8"
            raise InputError(message) from None
        raise InputError(f"{where} is not YAML: {error}") from None


def _refuse_huge(root: yaml.Node | None, where: str) -> None:
    """Aliases can make a short file stand for billions of values, or contain itself."""
    pending, count, characters = [(root, 1)], 0, 0
    while pending:
        (node, level), count = pending.pop(), count + 1
        if count + len(pending) > MAX_VALUES:
            raise InputError(f"{where} has more than {MAX_VALUES:,} values")
        if isinstance(node, yaml.CollectionNode) and level > MAX_NESTING:
            raise _error_at(node.start_mark, _TOO_DEEP)
        if isinstance(node, yaml.MappingNode):
            pending += [(value, level + 1) for _, value in node.value]
            characters += sum(len(key.value) for key, _ in node.value)
        elif isinstance(node, yaml.SequenceNode):
            pending += [(value, level + 1) for value in node.value]
        elif node is not None:
            characters += len(node.value)
        if characters > MAX_CHARACTERS:
            raise InputError(
                f"{where} has more than {MAX_CHARACTERS:,} characters, with its aliases written out"
            )


def _error_at(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

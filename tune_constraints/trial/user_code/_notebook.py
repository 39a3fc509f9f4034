"""Turning a class that a notebook or a script defines into a module that can be stored.

Source, unlike pickled code, can be read, compared and run by a later Python. So a notebook's class
is resumed, sent to workers and exported just as a file's is. Of a variable, the module has only the
parts that are read outside `load`, which gets the rest from the notebook.
"""

import ast
import builtins
import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from tune_constraints.core import InputError, Settings
from tune_constraints.training import Task
from tune_constraints.trial.user_code._notebook_source import (
    Definition,
    Notebook,
    Read,
    Use,
    attributes_read,
    attributes_set,
    looks_up_methods,
    mentions,
    submodules,
    unwrapped,
    uses,
    without_bodies,
)
from tune_constraints.trial.user_code._notebook_values import (
    MOST_BYTES,
    RESTORE,
    STAND_IN,
    STAND_IN_SOURCE,
    Parts,
    Whole,
    is_secret,
    is_settings_class,
    literal,
    named_data,
    parts_read,
    pickled,
    wholes,
)

_LEFT_OUT = "_LEFT_IN_THE_NOTEBOOK"
_WHOLE = "_whole_"
"""Put before the name under which `load` gets a variable of which the module has a part."""
_LONGEST_INSTEAD_OF_AN_IMPORT = 500
_ANY_METHOD = "*"


def refuse_drift(module: ModuleType) -> None:
    """Compare each class and function of the notebook with its copy in `module`.

    They differ if a later cell set an attribute, or changed a variable that gave a default.
    """
    notebook = Notebook()
    for name, copied in vars(module).items():
        if name in notebook.variables and notebook.defines(name) and callable(copied):
            of_copy = dict(_comparable_parts(name, copied))
            for place, part in _comparable_parts(name, notebook.variables[name]):
                if part != of_copy.get(place):
                    raise InputError(
                        f"{place} is no longer what the statement that defines {name} makes it, "
                        "and workers get that statement. Put any change there, and run it again."
                    )


def _comparable_parts(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What can be compared with a copy: literals, and the names and defaults of functions."""
    if function := unwrapped(value):
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        yield place, (function.__qualname__, [literal(default) for default in defaults])
    elif isinstance(value, type) and value.__qualname__ == place:
        # Libraries keep state of their own in a class, under names with two underscores.
        members = {k: v for k, v in vars(value).items() if k[:2] != "__" or unwrapped(v)}
        if issubclass(value, BaseModel):
            members |= {key: field.default for key, field in value.model_fields.items()}
        for key, member in members.items():
            yield from _comparable_parts(f"{place}.{key}", member)
    elif (text := literal(value)) is not None:
        yield place, text


def module_text(name: str) -> str:
    """A module that defines the class or function `name` of `__main__`."""
    needs, notebook = _Needs(), Notebook()
    while True:  # Repeat until a pass finds nothing new that is needed.
        before = copy.deepcopy(needs)
        writer = _Writer(notebook, name, needs)
        text = writer.text()
        if needs == before:
            writer.refuse_unread()
            return text


def inject_load_variables(module: ModuleType) -> list[str]:
    """Give the module the variables that only `load` reads, and return those that are not here."""
    variables, namespace = Notebook().variables, vars(module)
    names = namespace.get(_LEFT_OUT, [])
    namespace.update(
        {_WHOLE + k if k in namespace else k: variables[k] for k in names if k in variables}
    )
    return [name for name in names if name not in variables]


@dataclass
class _Needs:
    """What the code outside `load` reads of each global name, its `mentions` and attributes."""

    reads: dict[str, set[Read]] = field(default_factory=dict)
    mentioned: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)


class _Writer:
    def __init__(self, notebook: Notebook, root: str, needs: _Needs) -> None:
        self._notebook, self._root, self._needs = notebook, root, needs
        self._variables = notebook.variables
        self._imports: set[str] = set()
        self._constants: dict[str, str] = {}
        self._statements: list[str | Definition] = []
        self._stored: dict[str, tuple[str, Parts | Whole]] = {}
        self._left_out: set[str] = set()
        self._seen: set[str] = set()
        self._helpers: set[str] = set()
        self._classes: list[tuple[ast.ClassDef, ast.ClassDef]] = []
        for base in getattr(self._variables[root], "__mro__", ()):
            if base.__module__ == "__main__" and self._variables.get(base.__name__) is not base:
                raise InputError(
                    f"{root} derives from a {base.__name__} that has since been replaced. Run the "
                    f"definition of {root} again."
                )
        reached = self._all_definitions()
        self._mentioned_anywhere = {name for node in reached for name in mentions(node)}
        self._attributes_anywhere = {name for node in reached for name in attributes_read(node)}

    def text(self) -> str:
        self._needs.reads.setdefault(self._root, set()).add(())
        self._add(self._root, self._root)
        for node, _ in self._classes:
            self._add_for_loading(node, uses(node))
        header = [
            f'"""{self._root}, and what it uses of the notebook or script that defined it."""'
        ]
        if "from __future__ import annotations" in map(self._import_if_known, ["annotations"]):
            header.append("from __future__ import annotations")
        header += sorted(self._imports)
        header += [f"{name} = {text}" for name, text in sorted(self._constants.items())]
        if self._left_out:
            header.append(f"{_LEFT_OUT} = {sorted(self._left_out)!r}")
        header += [helper.rstrip() for helper in sorted(self._helpers)]
        statements = [s if isinstance(s, str) else ast.unparse(s) for s in self._statements]
        return "\n\n\n".join(["\n".join(header), *statements]) + "\n"

    def refuse_unread(self) -> None:
        """Refuse to store what the code outside `load` may never read, as it may be private."""
        for user, stored in self._stored.values():
            for whole in wholes(stored):
                # Any text may be private. Other data is suspect where `load` asks for it.
                entries = set(named_data(whole.value))
                named = {name for name, _ in entries} & self._mentioned_anywhere
                if whole.is_iterated and not named:
                    continue
                names = named | {name for name, is_text in entries if is_text}
                if unread := sorted(names - self._needs.mentioned):
                    raise InputError(
                        f"{user} uses {whole.place} as a whole, so the sweep and its exports would "
                        f"store all of it, also {', '.join(map(repr, unread[:5]))}"
                        ", which it may never read. Read each entry by its name, as in "
                        "CONFIG['width'] or args.width, or write the whole value out in a function."
                    )
        for _, needed in self._classes:
            for attribute, expression in attributes_set(needed):
                is_loading = attribute in self._loading_methods(needed)
                if is_loading or attribute in self._attributes_anywhere - self._needs.attributes:
                    self._refuse_in_attribute(needed, attribute, expression)

    def _refuse_in_attribute(self, node: Definition, attribute: str, expression: ast.AST) -> None:
        are_options = Settings in self._variables[node.name].__mro__  # A sweep records those.
        if are_options or self._is_hook(node.name, attribute):
            return
        inside = set(ast.walk(expression))
        for use in uses(node):
            if use.node in inside and (name := use.node.id) in self._stored:
                for whole in wholes(parts_read(self._variables[name], [use.read], name, name)):
                    if not isinstance(whole.value, int | float | None) and name != "__file__":
                        raise InputError(
                            f"{node.name}.{attribute} serves only `load`, but it is made from "
                            f"{whole.place} outside it, which the sweep and its exports would then "
                            f"store. Read {whole.place} in the body of `load` instead."
                        )

    def _import_if_known(self, name: str) -> str | None:
        return self._notebook.import_of(name) if name in self._variables else None

    def _all_definitions(self) -> list[Definition]:
        definitions, names = [], [self._root]
        for name in names:
            if self._notebook.defines(name) and (node := self._notebook.definition(name)):
                definitions.append(node)
                names += {use.node.id for use in uses(node)} & self._variables.keys() - set(names)
        return definitions

    def _is_hook(self, cls: str, member: str) -> bool:
        """Whether Python or a library's base class may use the member."""
        bases = self._variables[cls].__mro__
        if member == "load" and Task in bases:
            return False
        return member[:2] == member[-2:] == "__" or any(
            member in vars(base) for base in bases if base.__module__ != "__main__"
        )

    def _loading_methods(self, node: ast.ClassDef) -> set[str]:
        """`load`, and the methods that no code outside it leads to."""
        mentioned = self._needs.mentioned
        methods = {member.name for member in node.body if isinstance(member, ast.FunctionDef)}
        is_task = Task in self._variables[node.name].__mro__
        unreached = {name for name in methods - mentioned if not self._is_hook(node.name, name)}
        if not is_task or _ANY_METHOD in mentioned:  # Something may call those that nobody names.
            unreached &= self._mentioned_anywhere
        return unreached | (methods & {"load"} if is_task else set())

    # What workers and exports need

    def _add_definition(self, name: str) -> None:
        node = needed = self._definition(name)
        if isinstance(node, ast.ClassDef):
            needed = without_bodies(node, self._loading_methods(node))
            assert isinstance(needed, ast.ClassDef)
            self._classes.append((node, needed))
        self._needs.mentioned |= mentions(needed) - {_ANY_METHOD}
        self._needs.attributes |= attributes_read(needed)
        if looks_up_methods(needed):
            self._needs.mentioned.add(_ANY_METHOD)
        name_uses = uses(needed)
        self._add_used(needed, [use for use in name_uses if not use.in_call])
        self._statements.append(node)
        self._add_used(needed, [use for use in name_uses if use.in_call])

    def _add_used(self, node: Definition, name_uses: list[Use]) -> None:
        for use in name_uses:
            self._needs.reads.setdefault(use.node.id, set()).add(use.read)
        for name in dict.fromkeys(use.node.id for use in name_uses):
            self._add(name, node.name)
            self._import_submodules(node, name)

    def _add(self, name: str, user: str) -> None:
        if name in self._seen or not self._is_variable(name):
            return
        self._seen.add(name)
        value, reads = self._variables[name], self._needs.reads[name]
        is_settings = is_settings_class(value) and () not in reads
        if self._notebook.defines(name) and not is_settings:
            self._add_definition(name)
            if is_settings_class(value):
                self._stored[name] = user, Whole(value, name, name)
            return
        statement, text = self._notebook.import_of(name), literal(value)
        is_short = text is not None and len(text) <= _LONGEST_INSTEAD_OF_AN_IMPORT
        if statement and not is_short and not self._is_local_data(name, reads):
            self._imports.add(statement)
            return
        stored = parts_read(value, reads, name, name)
        if statement and isinstance(stored, Whole) and text is None:
            self._imports.add(statement)
            return
        self._stored[name] = user, stored
        expression = self._expression(stored, user)
        if len(expression) > MOST_BYTES:
            problem = f"takes over {MOST_BYTES // 2**20} MiB to store"
            raise _cannot_store(Whole(value, name, name), user, problem)
        if _is_literal(stored):
            self._constants[name] = expression
        else:
            self._statements.append(f"{name} = {expression}")

    def _expression(self, stored: Parts | Whole, user: str) -> str:
        if isinstance(stored, Whole):
            return self._whole_expression(stored, user)
        items, attributes = (
            "{" + "".join(f"{k!r}: {self._expression(v, user)}, " for k, v in entries.items()) + "}"
            for entries in (stored.items, stored.attributes)
        )
        if not stored.attributes and stored.length is None:
            return items
        self._helpers.add(STAND_IN_SOURCE)
        return f"{STAND_IN}({items}, {attributes}, {stored.length or 0})"

    def _whole_expression(self, whole: Whole, user: str) -> str:
        text = literal(whole.value)
        try:
            dumped = pickled(whole.value)
        except Exception as error:  # An object may raise anything while it is pickled.
            raise _cannot_store(whole, user, f"cannot be stored ({error})") from None
        for key, value in [(whole.key, whole.value), *dumped.texts]:
            if is_secret(key, value):
                raise InputError(
                    f"{user} uses {whole.place} outside `load`, so the sweep and its exports would "
                    f"store {key!r}, which looks like a secret. Read it in `load` alone, or from "
                    "os.environ where it is needed. If it is no secret, give it another name."
                )
        if dumped.has_table:
            raise InputError(
                f"{user} uses {whole.place} outside `load`, so the sweep and its exports would "
                "store a whole table. Name the columns that it needs, as in frame['label'], or "
                "work out the value in `load` and return it in Data's `info` or `shared`."
            )
        if text is not None:
            return text
        for other in sorted(dumped.names):
            self._needs.reads.setdefault(other, set()).add(())
            self._add(other, whole.place)
        self._imports |= {f"import {module} as _" for module in dumped.modules}
        self._helpers.add(RESTORE)
        return dumped.expression

    # What only `load` needs

    def _add_for_loading(self, node: Definition, name_uses: list[Use]) -> None:
        for use in name_uses:
            name = use.node.id
            if name in self._stored:
                if not self._is_stored(name, use.read):
                    self._left_out.add(name)
                    use.node.id = _WHOLE + name
            elif name not in self._seen and self._is_variable(name):
                self._add_or_leave_out(name, node)
            self._import_submodules(node, name)

    def _add_or_leave_out(self, name: str, user: Definition) -> None:
        if name == "__file__" or _is_number(self._variables[name]):
            self._constants[name] = literal(self._variables[name]) or ""
        elif not self._needs_no_value(name, user):
            self._left_out.add(name)
            return
        elif self._notebook.defines(name):
            self._seen.add(name)
            node = self._definition(name)
            name_uses = uses(node)
            self._add_for_loading(node, [use for use in name_uses if not use.in_call])
            self._statements.append(node)
            self._add_for_loading(node, [use for use in name_uses if use.in_call])
        else:
            self._imports.add(self._notebook.import_of(name) or "")
        self._seen.add(name)
        self._left_out.discard(name)

    def _needs_no_value(self, name: str, user: Definition) -> bool:
        """Whether the module can define the name by code alone, without any stored value."""
        if not self._notebook.defines(name):
            reads = [use.read for use in uses(user) if use.node.id == name]
            return bool(self._notebook.import_of(name)) and not self._is_local_data(name, reads)
        if is_settings_class(self._variables[name]):
            return False
        node = self._definition(name)
        needed = [use for use in uses(node) if not use.in_call and use.node.id != name]
        return all(
            self._is_stored(other, use.read)
            if (other := use.node.id) in self._stored
            else other in self._seen
            or not self._is_variable(other)
            or self._needs_no_value(other, node)
            for use in needed
        )

    def _is_stored(self, name: str, read: Read) -> bool:
        if isinstance(self._stored[name][1], Whole):
            return True
        return any(read[: len(known)] == known for known in self._needs.reads[name])

    # Both

    def _is_variable(self, name: str) -> bool:
        if name not in self._variables or (name.startswith("__") and name != "__file__"):
            return False  # The module has its own.
        return self._variables[name] is not getattr(builtins, name, self)

    def _is_local_data(self, name: str, reads: Iterable[Read]) -> bool:
        """Whether an imported name serves as mere values from a file beside the notebook.

        To import it would store that whole file.
        """
        is_beside = self._notebook.is_beside
        if not is_beside((self._notebook.import_of(name) or "").split()[1]):
            return False
        values = [w.value for w in wholes(parts_read(self._variables[name], {*reads}, name, name))]
        return not any(
            callable(value) or isinstance(value, ModuleType) or is_beside(type(value).__module__)
            for value in values
        )

    def _import_submodules(self, node: Definition, name: str) -> None:
        package = self._variables.get(name)
        if isinstance(package, ModuleType) and name not in {*self._stored, *self._left_out}:
            self._imports |= {f"import {m} as _" for m in submodules(node, name, package)}

    def _definition(self, name: str) -> Definition:
        node = self._notebook.definition(name)
        if node is None:
            raise InputError(
                f"the source of {name} was not kept, so it cannot be sent to workers. Define it in "
                "a notebook's cell without a cell magic, in a script, or in a file that you name "
                "as file.py:Class."
            )
        return node


def _is_number(value: object) -> bool:
    """Such as a size or a seed. It is stored for `load` too, which may then need no notebook."""
    return isinstance(value, int | float | None) and literal(value) is not None


def _is_literal(stored: Parts | Whole) -> bool:
    if isinstance(stored, Whole):
        return literal(stored.value) is not None
    is_dict = not stored.attributes and stored.length is None
    return is_dict and all(map(_is_literal, stored.items.values()))


def _cannot_store(whole: Whole, user: str, problem: str) -> InputError:
    return InputError(
        f"{user} uses the variable {whole.place!r}, a {type(whole.value).__name__}, which "
        f"{problem}. Workers and exports need all that a task uses outside `load`. Make it "
        "inside the method, define it with `def`, or return it from `load` in Data's `shared` "
        "or `info`."
    )

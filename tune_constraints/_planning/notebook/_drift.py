"""Whether a notebook's objects are still what their statements make."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from tune_constraints._planning.notebook._source import Notebook, unwrapped
from tune_constraints._planning.notebook._values import literal
from tune_constraints.core import InputError


def refuse_drift(module: ModuleType) -> None:
    """Compare each class and function of the notebook with its copy in `module`.

    They differ if a later cell set an attribute, or changed a variable that gave a default.
    """
    notebook = Notebook()
    for name, copied in vars(module).items():
        if name in notebook.variables and notebook.defines(name) and callable(copied):
            of_copy = dict(_facts(name, copied))
            for place, fact in _facts(name, notebook.variables[name]):
                if fact != of_copy.get(place):
                    raise InputError(
                        f"{place} is no longer what the statement that defines {name} makes it, "
                        "and workers get that statement. Put any change there, and run it again."
                    )


def _facts(place: str, value: Any) -> Iterator[tuple[str, Any]]:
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
            yield from _facts(f"{place}.{key}", member)
    elif (text := literal(value)) is not None:
        yield place, text

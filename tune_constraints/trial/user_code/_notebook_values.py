"""A notebook's variable as an expression, with only the parts of it that the code reads."""

import argparse
import base64
import enum
import inspect
import io
import math
import numbers
import pickle
import pkgutil
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from tune_constraints.trial.user_code._notebook_source import Read, Step

MOST_BYTES = 2**23
"""The most that one variable may add to a sweep's manifest, and to each export."""

RESTORE = '''
def _restore(text):
    """A variable of the notebook that is no literal. Its classes are this file's."""
    import base64, io, pickle, pkgutil

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module == "__main__":
                return pkgutil.resolve_name(f"{__name__}:{name}")
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(base64.b64decode(text))).load()
'''

STAND_IN = "_Part"
STAND_IN_SOURCE = f'''
class {STAND_IN}(dict):
    """The items, attributes and length that this file reads of a variable of the notebook."""

    def __init__(self, items, attributes, length):
        super().__init__(items)
        vars(self).update(attributes, _length=length)

    def __len__(self):
        return self._length
'''

_NAME_OF_A_SECRET = re.compile(
    r"(?<![a-z])(?<!pad_)(?<!unk_)(?<!bos_)(?<!eos_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!end_)"
    r"(?<!start_)(token|secret|password|(api|access|secret)_?key)$",
    re.IGNORECASE,
)
_MISSING = object()


class Pickled(NamedTuple):
    """A call of `RESTORE`'s function, and the notebook's names and the modules that it needs.

    Attributes:
        texts: Each text within the value that is an entry of a dict or an attribute, with its name.
        has_table: Whether it holds a DataFrame or a data set.
    """

    expression: str
    names: set[str]
    modules: set[str]
    texts: list[tuple[Any, str]]
    has_table: bool


def literal(value: Any) -> str | None:
    """The value in Python's own syntax; None unless it is made of numbers, texts and containers."""
    kind = type(value)
    if value is None or kind in (bool, int, str, bytes, range):
        return repr(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind not in (list, tuple, set, dict):
        return None
    parts = []
    for item in value.items() if kind is dict else value:
        halves = [literal(half) for half in (item if kind is dict else [item])]
        if None in halves:
            return None
        parts.append(": ".join(map(str, halves)))
    if kind is set:
        return f"set([{', '.join(sorted(parts))}])"
    opening, closing = tuple(repr(kind()))
    return opening + "".join(f"{part}, " for part in parts) + closing


def pickled(value: Any) -> Pickled:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    text = base64.b64encode(file.getvalue()).decode()
    contents = pickler.names, pickler.modules, pickler.texts, pickler.has_table
    return Pickled(f"_restore({text!r})", *contents)


class _Pickler(pickle._Pickler):
    """Pickle's Python implementation, since the one in C lets nothing change how sets are saved."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.names: set[str] = set()
        self.modules: set[str] = set()
        self.texts: list[tuple[Any, str]] = []
        self.has_table = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, dict):
            self.texts += [(key, text) for key, text in value.items() if isinstance(text, str)]
        self.has_table |= any(hasattr(type(value), name) for name in ("columns", "column_names"))
        if isinstance(value, type | FunctionType):
            if value.__module__ == "__main__":
                self.names.add(value.__qualname__.partition(".")[0])
            else:
                self.modules.add(value.__module__.partition(".")[0])
        if value is torch.from_numpy:  # It would be saved under a private name.
            return pkgutil.resolve_name, ("torch:from_numpy",)
        if type(value) in (set, frozenset):  # Their order differs between processes.
            return type(value), (sorted(value, key=repr),)
        if type(value) is torch.Tensor and not value.requires_grad:  # Torch saves its address.
            if value.dtype == torch.bfloat16:
                return torch.Tensor.bfloat16, (value.float(),)
            return torch.from_numpy, (value.numpy(force=True).copy(),)
        return NotImplemented


@dataclass
class Whole:
    """A value that is stored as it is.

    Attributes:
        place: How the source spells it, such as `CONFIG['model']`.
        key: The last name in that.
        is_iterated: Whether it is used only by going through its `items` or `values`.
    """

    value: Any
    place: str
    key: str
    is_iterated: bool = False


@dataclass
class Parts:
    """What is read of a value. An item or an attribute that it lacks is absent here too."""

    items: dict[Any, "Parts | Whole"] = field(default_factory=dict)
    attributes: dict[str, "Parts | Whole"] = field(default_factory=dict)
    length: int | None = None


def parts_read(value: Any, reads: Collection[Read], place: str, key: str) -> Parts | Whole:
    """The least of `value` on which all these reads give what they give on the whole."""
    whole = Whole(value, place, key)
    if () in reads or value is None or isinstance(value, str | bytes | int | float | enum.Enum):
        return whole
    after: dict[Step, set[Read]] = defaultdict(set)
    for first, *rest in reads:
        after[first].add(tuple(rest))
    steps = sorted(after, key=repr)
    if not all(_can_take(value, step) for step in steps):
        whole.is_iterated = all(step.key in ("items", "values") for step in steps)
        return whole
    parts = Parts()
    for step in steps:
        if step.kind == "len":
            parts.length = len(value)
        elif (inner := _take(value, step)) is _MISSING:
            continue
        elif step.kind == "in":
            parts.items.setdefault(step.key, Whole(None, place, key))
        elif step.kind == "attribute":
            parts.attributes[step.key] = parts_read(
                inner, after[step], f"{place}.{step.key}", step.key
            )
        else:
            further = after[Step("item", step.key)] | after[Step("get", step.key)]
            name = step.key if isinstance(step.key, str) else key
            parts.items[step.key] = parts_read(inner, further, f"{place}[{step.key!r}]", name)
    return parts


def wholes(stored: Parts | Whole) -> Iterator[Whole]:
    if isinstance(stored, Whole):
        yield stored
    else:
        for inner in (*stored.items.values(), *stored.attributes.values()):
            yield from wholes(inner)


def named_data(
    value: Any, key: str | None = None, seen: set[int] | None = None
) -> Iterator[tuple[str, bool]]:
    """The names in a dict, a namespace or a notebook's own object that hold more than a number.

    Each comes with whether it holds text.
    """
    seen = set() if seen is None else seen
    if isinstance(value, enum.Enum | numbers.Number | None) or id(value) in seen:
        return
    is_text = isinstance(value, str | bytes | PurePath)
    if key is not None:
        yield key, is_text
    if not is_text:
        seen.add(id(value))
        for name, inner in _entries(value):
            yield from named_data(inner, name if isinstance(name, str) else key, seen)


def is_secret(name: object, value: object) -> bool:
    """Whether the value is a text under a name such as `HF_TOKEN` or `api_key`."""
    if not isinstance(name, str) or not isinstance(value, str):
        return False
    return len(value) >= 6 and value[0].isalnum() and bool(_NAME_OF_A_SECRET.search(name))


def _entries(value: Any) -> Collection[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        names = getattr(value, "_fields", [None] * len(value))
        return list(zip(names, value, strict=True))
    if isinstance(value, type):
        is_settings = is_settings_class(value)
        return [pair for pair in vars(value).items() if is_settings and pair[0][:2] != "__"]
    if isinstance(value, argparse.Namespace | SimpleNamespace) or _is_of_the_notebook(value):
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        return (slots | getattr(value, "__dict__", {})).items()
    return ()


def is_settings_class(value: Any) -> bool:
    """Whether it is a class that only holds values, as `class CFG: width = 64` does."""
    if type(value) is not type or value.__bases__ != (object,) or value.__module__ != "__main__":
        return False
    members = [m for k, m in vars(value).items() if k[:2] != "__" or inspect.isfunction(m)]
    return not any(hasattr(type(member), "__get__") for member in members)


def _is_of_the_notebook(value: Any) -> bool:
    return type(value).__module__ == "__main__"


def _can_take(value: Any, step: Step) -> bool:
    if step.kind in ("get", "in"):
        return isinstance(value, Mapping)
    if step.kind == "len":
        return isinstance(value, Sized)
    if step.kind == "item":
        return hasattr(type(value), "__getitem__")
    is_method = inspect.isroutine(_take(value, step)) and hasattr(type(value), step.key)
    return not is_method and step.key[:2] != "__"


def _take(value: Any, step: Step) -> Any:
    if step.kind == "attribute":
        return getattr(value, step.key, _MISSING)
    if step.kind != "item" and step.key not in value:
        return _MISSING
    try:
        return value[step.key]
    except LookupError:
        return _MISSING

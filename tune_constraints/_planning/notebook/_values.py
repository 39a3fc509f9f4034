"""A notebook's variable as an expression, which is the same for equal values in any process."""

import base64
import io
import math
import pickle
import pkgutil
from types import FunctionType
from typing import Any, NamedTuple

import torch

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
    found = pickler.names, pickler.modules, pickler.texts, pickler.has_table
    return Pickled(f"_restore({text!r})", *found)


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

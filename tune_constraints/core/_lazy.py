"""Exports that are imported on first use, so that importing a package is cheap."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def lazy_exports(
    package: dict[str, Any], modules: Sequence[str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for the package with these globals.

    A name in its `__all__` comes from the first of its `modules` that has it.
    """

    def find(name: str) -> Any:
        for relative_name in modules if name in package["__all__"] else ():
            module = import_module(relative_name, package["__name__"])
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return find, lambda: sorted({*package, *package["__all__"]})

"""The constrained step inside a `transformers.Trainer` or a Lightning script of your own."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tune_constraints.adapters._method import Method

if TYPE_CHECKING:
    from tune_constraints.adapters._lightning import ConstraintCallback, constrained_loss
    from tune_constraints.adapters._transformers import ConstrainedTrainer

__all__ = ["ConstrainedTrainer", "ConstraintCallback", "Method", "constrained_loss"]

# For each name, the extra to install, after which its module is named, and the library it needs.
_EXTRA_AND_LIBRARY = {
    "ConstrainedTrainer": ("transformers", "accelerate"),
    "ConstraintCallback": ("lightning", "lightning"),
    "constrained_loss": ("lightning", "lightning"),
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that neither adapter needs the other's library."""
    if name not in _EXTRA_AND_LIBRARY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    extra, library = _EXTRA_AND_LIBRARY[name]
    if find_spec(library) is None:
        raise ImportError(f"{name} needs {library}: pip install 'tune-constraints[{extra}]'")
    return getattr(import_module(f"{__name__}._{extra}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""Find the best way to train a model whose outputs must obey rules."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tune_constraints.analysis import load_results, top_k
    from tune_constraints.core import InputError, SweepError, h_beta
    from tune_constraints.sweep import run_sweep
    from tune_constraints.trial import export_model, load_method, load_model

__all__ = [
    "InputError",
    "SweepError",
    "export_model",
    "h_beta",
    "load_method",
    "load_model",
    "load_results",
    "run_sweep",
    "top_k",
]

_HOMES = {
    "analysis": ("load_results", "top_k"),
    "core": ("InputError", "SweepError", "h_beta"),
    "sweep": ("run_sweep",),
    "trial": ("export_model", "load_method", "load_model"),
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that reading results costs neither torch nor Ray."""
    if name == "__version__":
        return import_module("importlib.metadata").version("tune-constraints")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])

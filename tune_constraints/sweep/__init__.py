"""Sweeps on Ray Tune, from Python."""

from typing import TYPE_CHECKING

from tune_constraints.core._lazy import lazy_exports

__all__ = ["TunePieces", "local_ray", "run_sweep"]

if TYPE_CHECKING:
    from tune_constraints.sweep._ray._embedded import local_ray
    from tune_constraints.sweep._ray._own_tuner import TunePieces
    from tune_constraints.sweep._run_sweep import run_sweep
else:  # A worker imports this package, and needs neither Optuna nor the analysis.
    __getattr__, __dir__ = lazy_exports(
        globals(), ["._ray._embedded", "._run_sweep", "._ray._own_tuner"]
    )

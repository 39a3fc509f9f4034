"""Sweeps on Ray Tune, from Python."""

from tune_constraints._ray import local_ray
from tune_constraints.sweep._pieces import TunePieces
from tune_constraints.sweep._run_sweep import run_sweep

__all__ = ["TunePieces", "local_ray", "run_sweep"]

"""How much each axis and setting moves the score."""

import logging

import numpy as np
import pandas as pd

from tune_constraints.analysis._surrogate import Surface
from tune_constraints.analysis.statistics._conditions import with_conditions
from tune_constraints.analysis.statistics._landscape import Landscape
from tune_constraints.analysis.statistics._ranking import rankings
from tune_constraints.core._columns import CELL
from tune_constraints.core._records import Params

logger = logging.getLogger(__name__)

MIN_TRIALS = 10


def importances(results: pd.DataFrame, *, beta: float | None = None) -> pd.DataFrame:
    """How much each `parameter` moves the score when it alone changes, over the whole space.

    They come from the model behind the estimates of `top_k`, so pruned, collapsed and diverged
    trials count too. A task's `importance` sums to 1. Baselines stay out.
    """
    rows, task_rankings = [], rankings(results, beta, quiet=True)
    for ranking in task_rankings:
        shares = importances_of(Landscape(ranking))
        if not shares:
            logger.warning(
                "%s: importances need %d finished trials that differ in their settings.",
                ranking.task,
                MIN_TRIALS,
            )
        rows += [(ranking.task, name, share) for name, share in shares.items()]
    table = pd.DataFrame(rows, columns=["task", "parameter", "importance"])
    return with_conditions(table, (ranking.context for ranking in task_rankings))


def importances_of(landscape: Landscape) -> dict[str, float]:
    """Each parameter's share, or nothing if the trials are too few or too alike.

    A parameter's effect is the variance of the modelled score as it varies, averaged over the
    values of all the others: Sobol's total effect.
    """
    trials = landscape.trials
    if len(trials) < MIN_TRIALS or trials["score"].nunique() < 2 or landscape.surface is None:
        return {}
    usual = _scores(landscape.surface, landscape.candidates())
    cells = pd.DataFrame(landscape.cells)
    effects = {axis: _effect(usual, cells, axis) for axis in CELL if cells[axis].nunique() > 1}
    for name in landscape.settings:
        redrawn = _scores(landscape.surface, landscape.candidates(redrawn=name))
        effects[name] = float(np.mean((usual - redrawn) ** 2) / 2)
    total = sum(effects.values())
    ordered = sorted(effects, key=effects.__getitem__, reverse=True)
    return {name: effects[name] / total for name in ordered} if total else {}


def _scores(surface: Surface, candidates: list[list[Params]]) -> np.ndarray:
    """[cells, candidates]."""
    points = surface.coordinates.of([params for of_cell in candidates for params in of_cell])
    return surface.figure(surface.mean(points)).reshape(len(candidates), -1)


def _effect(scores: np.ndarray, cells: pd.DataFrame, axis: str) -> float:
    """The mean squared distance of each cell's scores from those of cells that differ on `axis`."""
    frame = pd.DataFrame(scores)

    def mean_over(*fields: str) -> pd.DataFrame:
        fixed = [cells[name].fillna(0) for name in CELL if name not in fields]
        return frame.groupby(fixed).transform("mean")

    if axis == "exploration":  # A number of samples belongs to one exploration.
        distance = mean_over("samples") - mean_over("samples", "exploration")
    else:
        distance = frame - mean_over(axis)
    return float((distance**2).to_numpy().mean())

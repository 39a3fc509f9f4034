"""Each axis value's top-k mean as it would be with every cell tuned."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tune_constraints._surrogate import Surface, TunedCells, axis_groups
from tune_constraints.analysis.statistics._intervals import LEVEL
from tune_constraints.analysis.statistics._landscape import Landscape

_DRAWS = 400
_TAIL = (1 - LEVEL) / 2


class TunedMean(NamedTuple):
    """An estimate with its interval, and whether it cannot be told from the next best value's."""

    estimate: float
    low: float
    high: float
    too_close: bool


def tuned_means(landscape: Landscape, k: int) -> dict[tuple[str, str], TunedMean]:
    """By axis and value. Empty if there are too few trials to estimate from.

    The estimate tunes each cell by what the surface knows now, since the best of many uncertain
    levels would favour the least tried cells. The interval's upper end allows for that best. Both
    ends also allow for the luck of the one seed that search trials share, taken to be as large as
    one trial's noise. That luck cancels between two values.
    """
    surface = landscape.surface
    if surface is None:
        return {}
    generator = np.random.default_rng(0)
    tuned = TunedCells(surface, landscape.with_leaders(), _DRAWS, generator)
    chosen, best = tuned.as_chosen(), tuned.at_best()
    luck = np.sqrt(surface.noise) * generator.standard_normal((_DRAWS, 1))
    draws, found = {}, {}
    for key, members in axis_groups(landscape.cells).items():
        draws[key] = _top_mean(surface, chosen[:, members], k)
        low = np.quantile(_top_mean(surface, chosen[:, members] + luck, k), _TAIL)
        high = np.quantile(_top_mean(surface, best[:, members] + luck, k), 1 - _TAIL)
        found[key] = TunedMean(float(np.median(draws[key])), float(low), float(high), False)
    ordered = sorted(found, key=lambda key: (key[0], -found[key].estimate))
    for upper, lower in pairwise(ordered):
        if upper[0] == lower[0] and np.quantile(draws[upper] - draws[lower], _TAIL) <= 0:
            found[upper] = found[upper]._replace(too_close=True)
    return found


def _top_mean(surface: Surface, levels: np.ndarray, k: int) -> np.ndarray:
    """From the levels of cells [draws, cells] to the mean score of each draw's `k` best."""
    return surface.figure(np.sort(levels)[:, -k:]).mean(1)

"""Configurations that are planned rather than sampled: the grid, the baselines, the first cover."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from tune_constraints._planning import Domain, Space
from tune_constraints._records import Cell, Params

_DIMENSIONS = 64
"""More than a cell is likely to have options. Any further ones reuse the first dimensions."""


class SpreadPoints:
    """Points of a scrambled Sobol sequence, which cover each range evenly however few are used.

    Every cell gets the same points, so cells are tuned equally and compare in matched pairs. The
    first dimension is always the learning rate's.
    """

    def __init__(self, seed: int, count: int) -> None:
        from torch.quasirandom import SobolEngine

        self._points = SobolEngine(_DIMENSIONS, scramble=True, seed=seed).draw(count).tolist()

    def values(self, domains: Mapping[str, Domain], index: int) -> Params:
        varying = [key for key, domain in domains.items() if key == "lr" or not domain.is_fixed]
        order = sorted(varying, key=lambda key: (key != "lr", key))
        point = [min(quantile, 1 - 1e-9) for quantile in self._points[index]]  # `at` excludes 1.
        quantiles = {key: point[place % _DIMENSIONS] for place, key in enumerate(order)}
        return {key: domain.at(quantiles.get(key, 0.0)) for key, domain in domains.items()}


def grid(space: Space, per_cell: int, seed: int) -> Iterator[Params]:
    """Every cell with every combination of its choices, at `per_cell` draws from its ranges."""
    points = SpreadPoints(seed, per_cell)
    for index, (cell, domains) in product(range(per_cell), space.domains.items()):
        lists = {key: domain.values for key, domain in domains.items() if domain.kind == "choice"}
        ranges = {key: domain for key, domain in domains.items() if key not in lists}
        if ranges or index == 0:
            drawn = points.values(ranges, index)
            for choices in product(*lists.values()):
                yield cell.params() | dict(zip(lists, choices, strict=True)) | drawn


def grid_bound(space: Space, per_cell: int) -> int:
    """At least the size of the grid, without listing it."""
    lists = ([d for d in cell.values() if d.kind == "choice"] for cell in space.domains.values())
    return per_cell * sum(math.prod(len(d.values) for d in domains) for domains in lists)


def cover(cells: Iterable[Cell], tried: Iterable[Cell], seed: int, *, pairs: bool) -> list[Cell]:
    """A few cells that between them have every axis value that the `tried` ones lack.

    Args:
        pairs: Also cover each loss with each exploration, as only such pairs are estimated.
    """

    def parts(cell: Cell) -> set[tuple[str | None, ...]]:
        found: set[tuple[str | None, ...]] = set(cell.values().items())
        return found | {("pair", cell.loss, cell.exploration)} if pairs else found

    candidates = list(cells)
    random.Random(seed).shuffle(candidates)
    missing = {part for cell in candidates for part in parts(cell)}
    missing -= {part for cell in tried for part in parts(cell)}
    chosen = []
    while missing:
        chosen.append(max(candidates, key=lambda cell: len(missing & parts(cell))))
        missing -= parts(chosen[-1])
    return chosen

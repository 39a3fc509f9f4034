"""Configurations like those that a sweep's cohorts will have, to time a few steps of."""

import random
from collections import Counter

from tune_constraints._planning import CohortKeys
from tune_constraints._records import Cell, Params
from tune_constraints._search._search import Search


def sample_of_a_cohort(search: Search, keys: CohortKeys, count: int) -> list[Params]:
    """Up to `count` that may share one: neighbours from the middle of a grid, or any cells."""
    if search.is_grid and search.upcoming:
        found = sorted(search.upcoming, key=keys.order)
    else:
        found = [search.space.typical(cell) for cell in search.space.cells]
        random.Random(0).shuffle(found)
    # Baselines take cheaper steps, in a stack of their own.
    found = [params for params in found if not Cell.of(params).is_baseline] or found
    found = [params for params in found if keys.key(params) is not None] or found
    ((commonest, _),) = Counter(map(keys.key, found)).most_common(1)
    found = [params for params in found if keys.key(params) == commonest]
    return found[max(0, (len(found) - count) // 2) :][: max(count, 3)]

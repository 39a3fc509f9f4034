"""The tables of `pareto_front` and `beta_ranges`."""

import math

import pandas as pd

from tune_constraints._presentation._labels import performance_column


def beta_span(low: float, high: float) -> str:
    """A range of beta in words. `high` may be infinite."""
    return f"{low:.4g} to {high:.4g}" if high < math.inf else f"above {low:.4g}"


def tradeoff_views(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task, whose rows are named by their settings."""
    views = []
    for task, rows in table.groupby("task", sort=False):
        names = ["beta_from", "beta_to", "cell", "trial", "confirmed", performance_column(rows)]
        views.append((str(task), rows.filter([*names, "violation", "settings"])))
    return views


def ranges_view(table: pd.DataFrame) -> pd.DataFrame:
    """Each range in words, beside its winner."""
    ends = table[["beta_from", "beta_to"]].to_numpy()
    spans = [beta_span(low, high) for low, high in ends]
    names = ["beta", "cell", "trial", performance_column(table), "violation"]
    return table.assign(beta=spans)[names]

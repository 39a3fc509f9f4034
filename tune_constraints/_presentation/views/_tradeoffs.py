"""The table of `beta_ranges`."""

import math

import pandas as pd


def beta_span(low: float, high: float) -> str:
    """A range of beta in words. `high` may be infinite."""
    return f"{low:.4g} to {high:.4g}" if high < math.inf else f"above {low:.4g}"


def ranges_view(table: pd.DataFrame) -> pd.DataFrame:
    """Each range in words, beside its winner."""
    ends = table[["beta_from", "beta_to"]].to_numpy()
    spans = [beta_span(low, high) for low, high in ends]
    return table.assign(beta=spans)[["beta", "cell", "trial", "performance", "violation"]]

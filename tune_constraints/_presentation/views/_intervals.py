"""Intervals as text."""

import math

import pandas as pd


def interval(low: float, high: float, digits: int = 4) -> str:
    """`[low, high]`, or nothing if there is no interval."""
    return "" if math.isnan(low) else f"[{low:.{digits}f}, {high:.{digits}f}]"


def intervals(rows: pd.DataFrame, low: str, high: str, digits: int = 4) -> list[str | None]:
    """The interval of each row, from the columns named `low` and `high`."""
    return [interval(a, b, digits) or None for a, b in rows[[low, high]].to_numpy()]

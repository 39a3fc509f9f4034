"""Naming conditions and configurations by their settings."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tune_constraints.core._columns import CELL
from tune_constraints.core._records import Params

_FEWEST_DIGITS, _MOST_DIGITS = 3, 17


def setting_text(value: Any, digits: int = 6) -> str:
    """A setting's value as a sweep file spells it, whichever type its column has given it."""
    if pd.isna(value):
        return "null"
    if pd.api.types.is_bool(value):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.{digits}g}"
    return str(value)


def performance_column(table: pd.DataFrame) -> str:
    """The metric that stands for the performance in all the rows, or else `performance`."""
    metrics = table["objective_metric"].unique() if "objective_metric" in table else []
    return metrics[0] if len(metrics) == 1 and metrics[0] in table else "performance"


def settings_that_differ(configurations: Sequence[Params]) -> list[str]:
    """For each configuration, the settings that tell it from the others: `weight=2, lr=0.003`."""
    table = pd.DataFrame(configurations).reindex(
        columns=list(dict.fromkeys([*CELL, *(key for params in configurations for key in params)]))
    )
    by_cell = table.groupby(list(CELL), dropna=False)
    keys = [
        key
        for key in table.columns[len(CELL) :]
        if table[key].nunique() > 1 or by_cell[key].nunique(dropna=False).max() > 1
    ]
    distinct = len(table[keys].drop_duplicates())
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1):
        labels = [
            ", ".join(f"{key}={setting_text(params[key], digits)}" for key in keys if key in params)
            for params in configurations
        ]
        if not keys or len(set(labels)) == distinct:
            break
    return labels

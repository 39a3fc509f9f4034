"""The table of `compare`."""

import pandas as pd

from tune_constraints._presentation.views._intervals import intervals


def compare_views(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and metric."""
    views = []
    for (task, metric), rows in table.groupby(["task", "metric"], sort=False):
        view = rows[["cell", "config", "n", "lost", "mean", "std"]].assign(
            **{"95% interval": intervals(rows, "low", "high")},
            difference=rows["difference"],
            **{"its interval": intervals(rows, "difference_low", "difference_high")},
            verdict=rows["verdict"],
        )
        if rows["cell"].is_unique:
            view = view.drop(columns="config")
        if not rows["lost"].any():
            view = view.drop(columns="lost")
        title = f"{task}: {metric}, and its difference from {rows['against'].iloc[0]}"
        views.append((title, view.dropna(axis="columns", how="all")))
    return views

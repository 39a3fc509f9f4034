"""The table of `compare`."""

import pandas as pd

from tune_constraints._presentation.views._intervals import intervals
from tune_constraints._records import BASELINE


def compare_views(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and metric."""
    views = []
    for (task, metric), rows in table.groupby(["task", "metric"], sort=False):
        against = rows["against"].iloc[0]
        if len(named := rows[rows["config"] == against]):
            against = ", ".join(filter(None, named[["cell", "settings"]].iloc[0]))
        view = rows[["cell", "settings", "n", "lost", "mean", "std"]].assign(
            **{"95% interval": intervals(rows, "low", "high")},
            difference=rows["difference"],
            **{"its interval": intervals(rows, "difference_low", "difference_high")},
            verdict=rows["verdict"],
        )
        by_item = intervals(rows, "items_low", "items_high")
        view["interval over items"] = by_item
        if "axis" in rows:
            axis = rows["axis"].iloc[0]
            view.insert(0, axis, rows["value"], allow_duplicates=True)
            against = against if against == BASELINE else f"{axis}={against}"
        if "axis" in rows or rows["cell"].is_unique:
            view = view.drop(columns="settings")
        if not rows["lost"].any():
            view = view.drop(columns="lost")
        title = f"{task}: {metric}, and its difference from {against}"
        if any(by_item):
            sample = "test" if str(metric).startswith("test_") else "validation"
            title += f". Intervals over items cover the {sample} sample, and not retraining"
            if not rows["difference_low"].notna().any():
                view = view.drop(columns="verdict")
        views.append((title, view.dropna(axis="columns", how="all")))
    return views

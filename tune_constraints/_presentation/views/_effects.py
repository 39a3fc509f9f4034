"""The table of `effects`."""

import pandas as pd

from tune_constraints._presentation.views._intervals import intervals


def effects_views(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and axis."""
    views = []
    for (task, axis, metric), rows in table.groupby(["task", "axis", "metric"], sort=False):
        view = rows[["value", "versus", "difference"]].assign(
            **{"95% interval": intervals(rows, "low", "high")},
            wins=rows["wins"].astype("str") + " of " + rows["cells"].astype("str"),
            verdict=rows["verdict"],
        )
        title = f"{task}: the effect of {axis} on {metric}, over matched cells"
        views.append((title, view.rename(columns={"value": axis})))
    return views

"""The table of `top_k`."""

import pandas as pd

from tune_constraints._presentation.views._intervals import intervals
from tune_constraints.core import Objective


def top_views(table: pd.DataFrame, k: int, objective: Objective) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and axis."""
    figure = "h_beta" if objective.max_violation is None else "score"
    subject = str(objective) if objective.max_violation is None else f"the score for {objective}"
    views = []
    for (task, axis), rows in table.groupby(["task", "axis"], sort=False):
        title = f"top-{k} mean of {subject}"
        if rows["estimated"].any():
            views.append((f"{task}: estimated {title}", _estimated_view(rows, axis, figure)))
            continue
        few = rows["n"] < k
        view = pd.DataFrame(
            {
                axis: rows["value"],
                "n": rows["n"].astype("str") + few.map({True: "*", False: ""}),
                "mean": rows[figure],
                "95% interval": intervals(rows, "low", "high", 3),
                "best": rows[f"best_{figure}"],
                "best cell": rows["best_cell"],
            }
        )
        if rows["low"].isna().all():
            view = view.drop(columns="95% interval")
        if few.any():
            title += f" (* under {k} cells)"
        views.append((f"{task}: {title}", view))
    return views


def _estimated_view(rows: pd.DataFrame, axis: str, figure: str) -> pd.DataFrame:
    against_next = rows["too_close_to_next"].map({True: "too close to call", False: "higher"})
    return pd.DataFrame(
        {
            axis: rows["value"],
            "estimate": rows["estimate"],
            "95% interval": intervals(rows, "estimate_low", "estimate_high", 3),
            "against the next": against_next.iloc[:-1],
            "observed": rows[figure],
            "cells": rows["n"],
        }
    )

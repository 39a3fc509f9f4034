"""The table of `gains`."""

import pandas as pd

from tune_constraints._presentation._labels import setting_text
from tune_constraints._presentation.views._intervals import intervals
from tune_constraints.core import Objective


def gains_view(table: pd.DataFrame, objectives: list[Objective]) -> tuple[str, pd.DataFrame]:
    """A title, and one line for each condition with its gain in score."""
    rows = table[table["metric"].isin(["score", "test_score"])]
    keys = list(rows.columns[1 : rows.columns.get_loc("metric")])
    keys = [key for key in keys if rows[key].nunique(dropna=False) > 1]
    view = rows[keys].astype(object).map(setting_text)
    ends = [key.rpartition(".")[2] for key in keys]
    tasks = rows["task"].str.partition(" (")[0]
    if view.duplicated().any() or tasks.nunique() > 1 or not keys:
        view = rows[["task"]]
    elif len({*ends, "baseline", "best", "gain", "data"}) == len(keys) + 4:
        view.columns = ends
    view = view.assign(
        **{"best cell": rows["cell"]},
        baseline=rows["baseline"],
        gain=rows["gain"],
        **{"95% interval": intervals(rows, "low", "high", 3)},
    )
    if rows["low"].isna().all():
        view = view.drop(columns="95% interval")
    data = rows["metric"].map({"score": "validation", "test_score": "test"})
    objective = objectives[0]
    subject = str(objective) if objective.max_violation is None else f"the score for {objective}"
    if len(set(map(str, objectives))) > 1:
        subject = "its own score"
    title = f"Gain over each condition's own baseline in {subject}"
    if data.nunique() > 1:
        return title, view.assign(data=data)
    return f"{title}, on {data.iloc[0]} data", view

"""Lists of trials."""

import json

import pandas as pd

from tune_constraints._presentation._labels import performance_column, setting_text
from tune_constraints._records import COMMON_SETTINGS, CONDITION_COLUMNS, SETTING_COLUMNS


def trials_view(results: pd.DataFrame) -> pd.DataFrame:
    """A table from `load_results`, less its empty columns and the lesser ones that never vary."""
    settings = json.loads(results.attrs[SETTING_COLUMNS])
    varying = [
        name
        for name in ("sweep", "task", "stage", "seed", *settings, "collapsed")
        if name in COMMON_SETTINGS or results[name].nunique() > 1
    ]
    figures = [performance_column(results), "violation", "h_beta"]
    if results["objective_max_violation"].notna().any():
        figures.append("score")
    ablated = json.loads(results.attrs[CONDITION_COLUMNS])
    ablated = [key for key in ablated if key not in varying]
    names = [
        "trial",
        *ablated,
        "cell",
        *varying,
        "status",
        "epoch" if "epoch" in results else "epochs",
    ]
    if "selected_epoch" in results and results["selected_epoch"].ne(results.get("epochs")).any():
        names.append("selected_epoch")
    view = results.reindex(columns=[*names, *figures, "test_h_beta", "error"])
    for name in view[varying].select_dtypes("float").columns:
        view[name] = view[name].map("{:.3g}".format, na_action="ignore")
    for key in ablated:
        view[key] = view[key].astype(object).map(setting_text, na_action="ignore")
    view["error"] = view["error"].str.slice(0, 80)
    return view.dropna(axis="columns", how="all") if len(view) else view


def trouble_view(trials: pd.DataFrame) -> pd.DataFrame:
    """Collapsed, diverged and failed trials, with those that ended alike on one row."""
    ended = trials["status"].isin(["diverged", "failed"])
    collapsed = ("collapsed, " + trials["status"]).replace("collapsed, completed", "collapsed")
    messages = trials["error"]
    if "collapse_reason" in trials:
        messages = messages.fillna(trials["collapse_reason"].astype("str"))
    rows = trials.assign(
        outcome=trials["status"].where(ended, collapsed),
        message=messages.fillna("").str.slice(0, 2000),
    )[ended | trials["collapsed"]]
    groups = rows.groupby(["outcome", "cell", "message"], as_index=False)["trial"]
    view = groups.agg(count="size", trials=" ".join)
    view = view.sort_values(["outcome", "count"], ascending=False, kind="stable")
    columns = ["outcome", "cell", "count", "trials"]
    if any(view["message"]):
        columns.append("message")
    return view[columns]

"""Narrow versions of the tables, for the terminal and the report."""

import math

import pandas as pd

from tune_constraints.analysis.output._text import shown
from tune_constraints.analysis.reading._columns import COMMON_SETTINGS, settings
from tune_constraints.analysis.statistics._intervals import Estimate
from tune_constraints.analysis.statistics._tradeoffs import span
from tune_constraints.analysis.statistics._verdict import Choice, Verdict
from tune_constraints.core import Objective

_FIGURES = {"performance": "perf.", "violation": "viol.", "h_beta": "H-beta"}


def interval(low: float, high: float, digits: int = 4) -> str:
    return "" if math.isnan(low) else f"[{low:.{digits}f}, {high:.{digits}f}]"


def trials_view(results: pd.DataFrame) -> pd.DataFrame:
    """The trials, without the columns that are empty, or lesser ones that never vary."""
    varying = [
        name
        for name in ("sweep", "task", "stage", "seed", *settings(results), "collapsed")
        if name in COMMON_SETTINGS or results[name].nunique() > 1
    ]
    figures = [*_FIGURES, *(["score"] if results["objective_max_violation"].notna().any() else [])]
    names = ["trial", "cell", *varying, "status", "epoch" if "epoch" in results else "epochs"]
    view = results.reindex(columns=[*names, *figures, "test_h_beta", "error"])
    for name in view[varying].select_dtypes("float").columns:
        view[name] = view[name].map("{:.3g}".format, na_action="ignore")
    view["error"] = view["error"].str.slice(0, 80)
    return view.dropna(axis="columns", how="all") if len(view) else view


def top_views(table: pd.DataFrame, k: int, objective: Objective) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and axis."""
    figure = "h_beta" if objective.max_violation is None else "score"
    subject = str(objective) if objective.max_violation is None else f"the score for {objective}"
    views = []
    for (task, axis), rows in table.groupby(["task", "axis"], sort=False):
        few = rows["n"] < k
        view = pd.DataFrame(
            {
                axis: rows["value"],
                "n": rows["n"].astype("str") + few.map({True: "*", False: ""}),
                "mean": rows[figure],
                "95% interval": _intervals(rows, "low", "high", 3),
                "best": rows[f"best_{figure}"],
                "best cell": rows["best_cell"],
            }
        )
        if rows["low"].isna().all():
            view = view.drop(columns="95% interval")
        title = f"{task}: top-{k} mean of {subject}" + f" (* under {k} cells)" * bool(few.any())
        views.append((title, view))
    return views


def verdict_view(answer: Verdict) -> pd.DataFrame:
    """The best, the baseline, and where known the baseline enforced and the untrained model."""
    entries = (
        ("best", answer.best, ""),
        ("baseline", answer.baseline, ""),
        ("baseline, enforced", answer.baseline, "enforced_"),
        ("untrained", answer.best, "untrained_"),
    )
    rows = [
        {"": role}
        | {
            f"{split.replace('_', ' ')}{label}": _mean(choice, split + prefix + metric)
            for split in ("", "test_")
            for metric, label in _FIGURES.items()
        }
        for role, choice, prefix in entries
        if choice and f"{prefix}performance" in choice.metrics
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _mean(choice: Choice, metric: str) -> float:
    return choice.metrics[metric].mean if metric in choice.metrics else math.nan


def confirm_view(answer: Verdict) -> pd.DataFrame:
    """The spread over seeds, on test data if there is any."""
    assert answer.best is not None
    split = "test_" if "test_score" in answer.best.metrics else ""
    sources = {
        "best": answer.best.metrics,
        "baseline": answer.baseline.metrics if answer.baseline else {},
        "paired difference": answer.difference,
    }
    figure = "h_beta" if answer.objective.max_violation is None else "score"
    lost = answer.best.lost or (answer.baseline and answer.baseline.lost)
    names = dict.fromkeys(["performance", "violation", figure, *(["score"] if lost else [])])
    rows = [
        {"": split + name}
        | {role: _spread(m.get(split + name)) for role, m in sources.items() if m}
        for name in names
    ]
    return pd.DataFrame(rows)


def _spread(figure: Estimate | None) -> str:
    if figure is None or not figure.has_interval:
        return shown(figure.mean) if figure else ""
    ends = interval(figure.low, figure.high).replace(" ", "\u00a0")
    return f"{figure.mean:.4f}\u00a0±\u00a0{figure.std:.4f} {ends}"


def compare_views(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and metric."""
    views = []
    for (task, metric), rows in table.groupby(["task", "metric"], sort=False):
        view = rows[["cell", "config", "n", "lost", "mean", "std"]].assign(
            **{"95% interval": _intervals(rows, "low", "high")},
            difference=rows["difference"],
            **{"its interval": _intervals(rows, "difference_low", "difference_high")},
            verdict=rows["verdict"],
        )
        dull = {"config": rows["cell"].is_unique, "lost": not rows["lost"].any()}
        view = view.drop(columns=[name for name, is_dull in dull.items() if is_dull])
        title = f"{task}: {metric}, and its difference from {rows['against'].iloc[0]}"
        views.append((title, view.dropna(axis="columns", how="all")))
    return views


def effects_views(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A titled table for each task and axis."""
    views = []
    for (task, axis, metric), rows in table.groupby(["task", "axis", "metric"], sort=False):
        view = rows[["value", "versus", "difference"]].assign(
            **{"95% interval": _intervals(rows, "low", "high")},
            wins=rows["wins"].astype("str") + " of " + rows["cells"].astype("str"),
            verdict=rows["verdict"],
        )
        title = f"{task}: the effect of {axis} on {metric}, over matched cells"
        views.append((title, view.rename(columns={"value": axis})))
    return views


def _intervals(rows: pd.DataFrame, low: str, high: str, digits: int = 4) -> list[str | None]:
    return [interval(a, b, digits) or None for a, b in rows[[low, high]].to_numpy()]


def ranges_view(table: pd.DataFrame) -> pd.DataFrame:
    ends = table[["beta_from", "beta_to"]].to_numpy()
    spans = [span(low, high) for low, high in ends]
    return table.assign(beta=spans)[["beta", "cell", "trial", "performance", "violation"]]


def trouble_view(trials: pd.DataFrame) -> pd.DataFrame:
    """Collapsed, diverged and failed trials, with those that ended alike on one row."""
    ended = trials["status"].isin(["diverged", "failed"])
    collapsed = ("collapsed, " + trials["status"]).replace("collapsed, completed", "collapsed")
    rows = trials.assign(
        outcome=trials["status"].where(ended, collapsed),
        message=trials["error"].fillna("").str.slice(0, 2000),
    )[ended | trials["collapsed"]]
    groups = rows.groupby(["outcome", "cell", "message"], as_index=False)["trial"]
    view = groups.agg(count="size", trials=" ".join)
    view = view.sort_values(["outcome", "count"], ascending=False, kind="stable")
    return view[["outcome", "cell", "count", "trials", *["message"] * any(view["message"])]]

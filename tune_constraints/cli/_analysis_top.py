"""The commands that rank axis values and parameters."""

from typing import TYPE_CHECKING

from tune_constraints.cli._analysis_options import Axis, Beta, Formats, K, Output, Query, Sources
from tune_constraints.cli._formats import emit

if TYPE_CHECKING:
    import pandas as pd


def top(
    sources: Sources,
    axis: Axis = None,
    k: K = 5,
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Rank axis values by the mean of their k best cells."""
    from tune_constraints import analysis

    frame = analysis.load_results(*sources, beta=beta, query=query)
    table = analysis.top_k(frame, axis, k=k)
    emit(table, format, output, _views(table, k, frame))


def _views(
    table: "pd.DataFrame", k: int, trials: "pd.DataFrame"
) -> "list[tuple[str, pd.DataFrame]]":
    """`top_views`, each under the objective of its own trials, which an ablation may vary."""
    from tune_constraints import _presentation, analysis

    keys = [name for name in table if name.partition(".")[0] == "objective"]
    views = []
    for _, rows in table.groupby(["task", *keys], dropna=False, sort=False):
        own = trials
        for key in keys:
            wanted = _presentation.setting_text(rows[key].iloc[0])
            own = own[own[key].astype(object).map(_presentation.setting_text) == wanted]
        views += _presentation.top_views(rows, k, analysis.objective_of(own))
    if "gain" in table and table["gain"].notna().any():
        return [(title, view.assign(gain=table["gain"])) for title, view in views]
    return views


def importances(
    sources: Sources,
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Show which parameters set the best trials apart."""
    from tune_constraints import analysis

    trials = analysis.load_results(*sources, beta=beta, query=query)
    emit(analysis.importances(trials), format, output)

"""The commands that rank axis values and parameters."""

from tune_constraints.cli._analysis_options import Axis, Beta, Formats, K, Output, Query, Sources
from tune_constraints.cli._formats import emit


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
    from tune_constraints import _presentation, analysis

    frame = analysis.load_results(*sources, beta=beta, query=query)
    table = analysis.top_k(frame, axis, k=k)
    emit(table, format, output, _presentation.top_views(table, k, analysis.objective_of(frame)))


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

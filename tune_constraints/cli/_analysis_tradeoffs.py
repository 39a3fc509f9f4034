"""The commands that weigh performance against violation."""

from tune_constraints.cli._analysis_options import Formats, Output, Query, Sources
from tune_constraints.cli._formats import emit


def pareto(
    sources: Sources, query: Query = None, format: Formats = None, output: Output = None
) -> None:
    """List the Pareto front of performance against violation."""
    from tune_constraints import _presentation, analysis

    front = analysis.pareto_front(analysis.load_results(*sources, beta=1, query=query))
    emit(front, format, output, _presentation.tradeoff_views(front))


def betas(
    sources: Sources, query: Query = None, format: Formats = None, output: Output = None
) -> None:
    """Give the range of beta over which each configuration wins."""
    from tune_constraints import _presentation, analysis

    trials = analysis.load_results(*sources, beta=1, query=query)
    ranges = analysis.beta_ranges(trials, sources=sources)
    emit(ranges, format, output, _presentation.tradeoff_views(ranges))

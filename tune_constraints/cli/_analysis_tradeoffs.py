"""The commands that weigh performance against violation."""

from tune_constraints.cli._analysis_options import Formats, Output, Query, Sources
from tune_constraints.cli._formats import emit


def pareto(
    sources: Sources, query: Query = None, format: Formats = None, output: Output = None
) -> None:
    """List the Pareto front of performance against violation."""
    from tune_constraints import analysis

    trials = analysis.load_results(*sources, beta=1, query=query)
    emit(analysis.pareto_front(trials), format, output)


def betas(
    sources: Sources, query: Query = None, format: Formats = None, output: Output = None
) -> None:
    """Give the range of beta over which each configuration wins."""
    from tune_constraints import analysis

    trials = analysis.load_results(*sources, beta=1, query=query)
    emit(analysis.beta_ranges(trials, sources=sources), format, output)

"""The command that lists trials."""

from typing import Annotated

import typer

from tune_constraints.cli._analysis_options import Beta, Formats, Output, Query, Sources
from tune_constraints.cli._formats import emit


def results(
    sources: Sources,
    query: Query = None,
    beta: Beta = None,
    format: Formats = None,
    output: Output = None,
    history: Annotated[bool, typer.Option("--history", help="A row for each epoch.")] = False,
) -> None:
    """List every trial. Formats other than the table have all the columns."""
    from tune_constraints import _presentation, analysis

    frame = analysis.load_results(*sources, beta=beta, history=history, query=query)
    emit(frame, format, output, [("", _presentation.trials_view(frame))])

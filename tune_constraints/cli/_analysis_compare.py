"""The commands that compare configurations and axis values."""

from typing import Annotated

import typer

from tune_constraints.cli._analysis_options import Axis, Beta, Formats, Output, Query, Sources
from tune_constraints.cli._formats import emit


def compare(
    sources: Sources,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            help="A numeric column, or gain; may be repeated. By default the test figures."
        ),
    ] = None,
    against: Annotated[
        str,
        typer.Option(metavar="VALUE", help="A cell, a trial or a config id; or a value of --axis."),
    ] = "none",
    axis: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Compare the best of each value of this column."),
    ] = None,
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Give intervals, and differences paired by seed or by item."""
    from tune_constraints import _presentation, analysis

    trials = analysis.load_results(*sources, beta=beta, query=query)
    frame = analysis.compare(trials, metric, against=against, axis=axis, sources=sources)
    emit(frame, format, output, _presentation.compare_views(frame))


def effects(
    sources: Sources,
    axis: Axis = None,
    metric: Annotated[
        str, typer.Option(help="A numeric column, such as test_score, or gain.")
    ] = "score",
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Compare axis values over cells that match otherwise."""
    from tune_constraints import _presentation, analysis

    trials = analysis.load_results(*sources, beta=beta, query=query)
    frame = analysis.effects(trials, axis, metric=metric)
    emit(frame, format, output, _presentation.effects_views(frame))

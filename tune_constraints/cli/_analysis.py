"""The commands that print results. Each imports what it needs, so that `--help` is quick."""

from typing import Annotated

import typer

from tune_constraints.cli._analysis_files import figures, report, study, table
from tune_constraints.cli._analysis_options import (
    Axis,
    Beta,
    Formats,
    K,
    Output,
    Query,
    Sources,
    load,
)
from tune_constraints.cli._formats import emit


def register(app: typer.Typer) -> None:
    panels = {
        "Read results": (results, best, top, compare, effects, pareto, betas, importances),
        "Publish results": (report, table, figures, study),
    }
    for panel, commands in panels.items():
        for command in commands:
            app.command(rich_help_panel=panel)(command)


def results(
    sources: Sources,
    query: Query = None,
    beta: Beta = None,
    format: Formats = None,
    output: Output = None,
    history: Annotated[bool, typer.Option("--history", help="A row for each epoch.")] = False,
) -> None:
    """List every trial. Formats other than the table have all the columns."""
    from tune_constraints.analysis.output._views import trials_view

    frame = load(sources, beta, query, history)
    emit(frame, format, output, [("", trials_view(frame))])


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
    from tune_constraints.analysis import top_k
    from tune_constraints.analysis.output._views import top_views
    from tune_constraints.analysis.reading._scores import objective_of

    frame = load(sources, beta, query)
    table = top_k(frame, axis, k=k)
    emit(table, format, output, top_views(table, k, objective_of(frame, None)))


def best(sources: Sources, beta: Beta = None, query: Query = None) -> None:
    """Show the best configuration beside the baseline."""
    from rich.console import Console

    from tune_constraints.analysis.statistics._ranking import rankings
    from tune_constraints.analysis.statistics._unconfirmed import folders_of
    from tune_constraints.analysis.statistics._verdict import verdict_of
    from tune_constraints.cli._analysis_summary import print_verdict

    for ranking in rankings(load(sources, beta, query), quiet=True):
        print_verdict(verdict_of(ranking, folders_of(sources)), Console())


def compare(
    sources: Sources,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="A numeric column; may be repeated. By default the main test figures."),
    ] = None,
    against: Annotated[str, typer.Option(metavar="CELL", help="A cell or a config id.")] = "none",
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Give intervals over seeds, and paired differences."""
    from tune_constraints import analysis
    from tune_constraints.analysis.output._views import compare_views

    frame = analysis.compare(load(sources, beta, query), metric, against=against)
    emit(frame, format, output, compare_views(frame))


def effects(
    sources: Sources,
    axis: Axis = None,
    metric: Annotated[str, typer.Option(help="A numeric column, such as test_score.")] = "score",
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Compare axis values over cells that match otherwise."""
    from tune_constraints import analysis
    from tune_constraints.analysis.output._views import effects_views

    frame = analysis.effects(load(sources, beta, query), axis, metric=metric)
    emit(frame, format, output, effects_views(frame))


def pareto(
    sources: Sources, query: Query = None, format: Formats = None, output: Output = None
) -> None:
    """List the Pareto front of performance against violation."""
    from tune_constraints.analysis import pareto_front

    emit(pareto_front(load(sources, 1, query)), format, output)


def betas(
    sources: Sources, query: Query = None, format: Formats = None, output: Output = None
) -> None:
    """Give the range of beta over which each configuration wins."""
    from tune_constraints.analysis.statistics._tradeoffs import ranges_with_warnings
    from tune_constraints.analysis.statistics._unconfirmed import folders_of

    emit(ranges_with_warnings(load(sources, 1, query), folders_of(sources)), format, output)


def importances(
    sources: Sources,
    beta: Beta = None,
    query: Query = None,
    format: Formats = None,
    output: Output = None,
) -> None:
    """Show which parameters set the best trials apart."""
    from tune_constraints import analysis

    emit(analysis.importances(load(sources, beta, query)), format, output)

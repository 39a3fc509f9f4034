"""The command that lists trials."""

from typing import TYPE_CHECKING, Annotated

import typer

from tune_constraints.cli._analysis_options import Beta, Formats, Output, Query, Sources
from tune_constraints.cli._formats import emit

if TYPE_CHECKING:
    import pandas as pd


def results(
    sources: Sources,
    query: Query = None,
    beta: Beta = None,
    format: Formats = None,
    output: Output = None,
    history: Annotated[bool, typer.Option("--history", help="A row for each epoch.")] = False,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Give only these columns, in this order.")
    ] = None,
    sort: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Sort by this column, or by several: A,B.")
    ] = None,
    descending: Annotated[
        bool, typer.Option("--descending", help="Sort from the largest down.")
    ] = False,
) -> None:
    """List every trial. Formats other than the table have all the columns."""
    from tune_constraints import _presentation, analysis
    from tune_constraints.core import InputError

    frame = analysis.load_results(*sources, beta=beta, history=history, query=query)
    if sort is not None:
        keys = _named(frame, sort, "--sort")
        frame = frame.sort_values(keys, ascending=not descending, kind="stable", key=_sortable)
    elif descending:
        raise InputError("--descending needs the column to sort by: --sort COLUMN")
    if columns is None:
        emit(frame, format, output, [("", _presentation.trials_view(frame))])
    else:
        emit(frame[_named(frame, columns, "--columns")], format, output)


def _named(frame: "pd.DataFrame", text: str, option: str) -> list[str]:
    """The columns that `text` lists."""
    from tune_constraints._wording import unknown
    from tune_constraints.core import InputError

    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in frame:
            raise InputError(f"{option}: {unknown('column', name, map(str, frame.columns))}")
    return names


def _sortable(values: "pd.Series") -> "pd.Series":
    """A setting such as `[4, last]` mixes numbers with text, and is sorted as text."""
    return values.astype("str") if values.dtype == object else values

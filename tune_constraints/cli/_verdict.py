"""The verdict in the terminal: the `best` command, and what `run` shows when a sweep ends."""

import io
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from tune_constraints.cli._formats import Beta, Output, Query, Sources, print_layout, write_text


class BestFormat(StrEnum):
    table = "table"
    yaml = "yaml"


def best(
    sources: Sources,
    beta: Beta = None,
    query: Query = None,
    format: Annotated[
        BestFormat | None,
        typer.Option(help="yaml is the winner's sweep file; -o NAME.yaml implies it."),
    ] = None,
    output: Output = None,
) -> None:
    """Say whether to train with constraints, enforce them, both or neither."""
    from tune_constraints import analysis
    from tune_constraints.analysis.output._verdict_layout import verdicts_layout

    if format is None and output and output.suffix.lower() in (".yaml", ".yml"):
        format = BestFormat.yaml
    trials = analysis.load_results(*sources, beta=beta, query=query)
    if format is BestFormat.yaml:
        write_text(analysis.best_sweep_file(trials, sources=sources), output)
        return
    text = io.StringIO()
    console = Console(file=text) if output else Console()
    print_layout(console, verdicts_layout(analysis.verdict(trials, sources=sources)))
    if output:
        write_text(text.getvalue(), output)


def print_summary(folder: Path, console: Console) -> None:
    """The verdict, then the per-axis top-k tables, and last the commands to run next."""
    from tune_constraints import analysis
    from tune_constraints.analysis.output._verdict_layout import summary_layout

    print_layout(console, summary_layout(analysis.summary(folder), folder))

"""The command that says what to do, and names the best configuration."""

import io
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from tune_constraints.cli._analysis_options import Beta, Output, Query, Sources
from tune_constraints.cli._formats import print_notes, print_table, say, write_text
from tune_constraints.cli._terminal import printable

if TYPE_CHECKING:
    from tune_constraints.analysis import Verdict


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

    if format is None and output and output.suffix.lower() in (".yaml", ".yml"):
        format = BestFormat.yaml
    trials = analysis.load_results(*sources, beta=beta, query=query)
    if format is BestFormat.yaml:
        write_text(analysis.best_sweep_file(trials, sources=sources), output)
        return
    answers = analysis.verdict(trials, sources=sources)
    text = io.StringIO()
    console = Console(file=text) if output else Console()
    for answer in answers:
        print_verdict(answer, console)
    print_next_steps(answers, console)
    if output:
        write_text(text.getvalue(), output)


def print_verdict(answer: "Verdict", console: Console) -> None:
    """The advice, the figures behind it, and the notes that have no command."""
    from tune_constraints._presentation import choice_lines, confirm_view, plain_notes, verdict_view

    console.print()
    advice, *reasons = answer.sentences
    say(console, advice, "bold")
    for sentence in reasons:
        say(console, sentence, "bold red" if sentence in answer.warnings else "")
    if answer.best:
        tested = "test_score" in answer.best.metrics
        title = "On validation data, which decided, and on test data" if tested else "Figures"
        print_table(console, title, verdict_view(answer))
        for line in choice_lines(answer):
            say(console, line)
        if answer.best.seeds > 1:
            title = f"Over {answer.best.seeds} seeds: mean ± deviation [95% interval]"
            print_table(console, title, confirm_view(answer))
    print_notes(console, plain_notes(answer))


def print_next_steps(answers: Sequence["Verdict"], console: Console) -> None:
    """The commands of all the verdicts, each on one line so that it can be copied whole."""
    from tune_constraints._presentation import next_steps

    for answer in answers:
        notes, commands = next_steps(answer)
        if len(answers) > 1 and answer.commands:
            console.print()
            say(console, f"Next, on {answer.task}", "bold")
        print_notes(console, notes)
        if commands:
            console.print()
            say(console, "To export the advised model, run it and write the report:", "bold")
        for command in commands:
            console.print(Text(printable(command)), soft_wrap=True)

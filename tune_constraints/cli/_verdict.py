"""The verdict in the terminal: the `best` command, and what `run` shows when a sweep ends."""

import io
import shlex
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from tune_constraints.cli._formats import (
    Beta,
    Output,
    Query,
    Sources,
    print_notes,
    print_table,
    printable,
    say,
    write_text,
)

if TYPE_CHECKING:
    from tune_constraints.analysis import Summary, Verdict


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
    from tune_constraints.analysis.output._verdict_table import (
        choice_lines,
        confirm_view,
        plain_notes,
        verdict_view,
    )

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
    from tune_constraints.analysis.output._verdict_table import next_steps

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


_ERROR_LENGTH = 500  # A few lines of a terminal. `results` has the whole message.


def print_summary(folder: Path, console: Console) -> None:
    """The verdict, then the per-axis top-k tables, and last the commands to run next.

    Several conditions get one table, and a sentence each.
    """
    from tune_constraints import analysis
    from tune_constraints.analysis.output._tables import top_views

    tasks = analysis.summary(folder)
    if not tasks:
        say(console, "The sweep has no trials yet.")
    elif tasks[0].gains is not None:
        _print_conditions(tasks, folder, console)
        return
    for task in tasks:
        print_verdict(task.verdict, console)
        for title, view in top_views(task.top, task.k, task.verdict.objective):
            print_table(console, title, view)
        print_notes(console, task.top_notes)
        _print_error(task, console)
    print_next_steps([task.verdict for task in tasks], console)


def _print_conditions(tasks: "list[Summary]", folder: Path, console: Console) -> None:
    import pandas as pd

    from tune_constraints.analysis.output._tables import gains_view

    table = pd.concat([task.gains for task in tasks], ignore_index=True)
    print_table(console, *gains_view(table, [task.verdict.objective for task in tasks]))
    print_notes(console, tasks[0].gains_notes)
    console.print()
    for task in tasks:
        say(console, task.verdict.sentences[0])
        for warning in task.verdict.warnings:
            say(console, warning, "bold red")
        _print_error(task, console)
    source = shlex.quote(str(folder))
    steps = [
        f"Each condition's figures, notes and next commands:\ntune-constraints best {source}",
        f"The figure of the gains, and the per-axis tables:\ntune-constraints report {source}",
    ]
    print_notes(console, steps)


def _print_error(task: "Summary", console: Console) -> None:
    if task.verdict.best is None and task.errors:
        message, count = next(iter(task.errors.items()))
        share = f"{count} of {task.trials} trials"
        say(console, f"The commonest error, in {share}: {message[:_ERROR_LENGTH]}", "red")

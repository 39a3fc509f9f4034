"""What `run` shows when a sweep ends."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from tune_constraints.cli._analysis_verdict import print_next_steps, print_verdict
from tune_constraints.cli._formats import print_notes, print_table, say

if TYPE_CHECKING:
    from tune_constraints.analysis import Summary

_ERROR_LENGTH = 500  # A few lines of a terminal. `results` has the whole message.


def print_summary(folder: Path, console: Console) -> None:
    """The verdict, then the per-axis top-k tables, and last the commands to run next.

    Several conditions get one table, and a sentence each.
    """
    from tune_constraints import _presentation, analysis

    tasks = analysis.summary(folder)
    if not tasks:
        say(console, "The sweep has no trials yet.")
    elif tasks[0].gains is not None:
        _print_conditions(tasks, folder, console)
        return
    for task in tasks:
        print_verdict(task.verdict, console)
        for title, view in _presentation.top_views(task.top, task.k, task.verdict.objective):
            print_table(console, title, view)
        print_notes(console, task.top_notes)
        _print_error(task, console)
    print_next_steps([task.verdict for task in tasks], console)


def _print_conditions(tasks: "list[Summary]", folder: Path, console: Console) -> None:
    import pandas as pd

    from tune_constraints._presentation import gains_view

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

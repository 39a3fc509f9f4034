"""What `run` shows when a sweep ends."""

from pathlib import Path

from rich.console import Console

from tune_constraints.cli._analysis_verdict import print_next_steps, print_verdict
from tune_constraints.cli._formats import print_notes, print_table, say

_ERROR_LENGTH = 500  # A few lines of a terminal. `results` has the whole message.


def print_summary(folder: Path, console: Console) -> None:
    """The verdict, then the per-axis top-k tables, and last the commands to run next."""
    from tune_constraints import _presentation, analysis

    tasks = analysis.summary(folder)
    if not tasks:
        say(console, "The sweep has no trials yet.")
    for task in tasks:
        print_verdict(task.verdict, console)
        for title, view in _presentation.top_views(task.top, task.k, task.verdict.objective):
            print_table(console, title, view)
        print_notes(console, task.top_notes)
        if task.verdict.best is None and task.errors:
            message, count = next(iter(task.errors.items()))
            share = f"{count} of {task.trials} trials"
            say(console, f"The commonest error, in {share}: {message[:_ERROR_LENGTH]}", "red")
    print_next_steps([task.verdict for task in tasks], console)

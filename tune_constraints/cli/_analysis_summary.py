"""What `run` shows when a sweep ends."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from tune_constraints.cli._formats import print_table
from tune_constraints.cli._terminal import printable

if TYPE_CHECKING:
    from tune_constraints.analysis import Verdict

_K = 5


def print_summary(folder: Path, console: Console) -> None:
    """The best configuration beside the baseline, then the per-axis top-k tables."""
    from tune_constraints.analysis import load_results
    from tune_constraints.analysis.output._views import top_views
    from tune_constraints.analysis.statistics._ranking import rankings
    from tune_constraints.analysis.statistics._top import top_notes, top_table
    from tune_constraints.analysis.statistics._unconfirmed import folders_of
    from tune_constraints.analysis.statistics._verdict import verdict_of

    found = rankings(load_results(folder), quiet=True)
    if not found:
        _say(console, "The sweep has no trials yet.")
    for ranking in found:
        print_verdict(verdict_of(ranking, folders_of([folder])), console)
        table = top_table(ranking, None, _K)
        for title, view in top_views(table, _K, ranking.objective):
            print_table(console, title, view)
        _notes(console, top_notes(ranking, table))
        errors = ranking.trials["error"].value_counts()
        if ranking.ranked.empty and len(errors):
            count = f"{errors.iloc[0]} of {len(ranking.trials)} trials"
            _say(console, f"The commonest error, in {count}: {errors.index[0][:500]}", "red")


def print_verdict(answer: "Verdict", console: Console) -> None:
    from tune_constraints.analysis.output._text import describe
    from tune_constraints.analysis.output._views import confirm_view, verdict_view

    console.print()
    _say(console, str(answer), "bold")
    if answer.best:
        tested = "test_score" in answer.best.metrics
        title = "On validation data, which decided, and on test data" if tested else "Figures"
        print_table(console, title, verdict_view(answer))
        for role, choice in (("best", answer.best), ("baseline", answer.baseline)):
            if choice:
                parts = (choice.cell, describe(choice.params), f"trial {choice.trial}")
                _say(console, f"{role}: {', '.join(filter(None, parts))}")
        if answer.best.seeds > 1:
            title = f"Over {answer.best.seeds} seeds: mean ± deviation [95% interval]"
            print_table(console, title, confirm_view(answer))
    _notes(console, answer.notes)


def _notes(console: Console, notes: list[str]) -> None:
    if notes:
        console.print()
    for note in notes:
        sentence, _, command = note.partition("\n")
        _say(console, sentence, "yellow")
        if command:  # Left for the terminal to fold, so that it can be copied whole.
            console.print(Text(printable(command)), soft_wrap=True)


def _say(console: Console, text: str, style: str = "") -> None:
    from tune_constraints.analysis.output._text import one_line

    console.print(Text(one_line(text), style=style))

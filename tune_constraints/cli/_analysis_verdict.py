"""The command that names the best configuration."""

from typing import TYPE_CHECKING

from rich.console import Console

from tune_constraints.cli._analysis_options import Beta, Query, Sources
from tune_constraints.cli._formats import print_notes, print_table, say

if TYPE_CHECKING:
    from tune_constraints.analysis import Verdict


def best(sources: Sources, beta: Beta = None, query: Query = None) -> None:
    """Show the best configuration beside the baseline."""
    from tune_constraints import analysis

    trials = analysis.load_results(*sources, beta=beta, query=query)
    for answer in analysis.verdict(trials, sources=sources):
        print_verdict(answer, Console())


def print_verdict(answer: "Verdict", console: Console) -> None:
    """The recommendation, the figures behind it, and its notes."""
    from tune_constraints._presentation import confirm_view, describe, verdict_view

    console.print()
    say(console, str(answer), "bold")
    if answer.best:
        tested = "test_score" in answer.best.metrics
        title = "On validation data, which decided, and on test data" if tested else "Figures"
        print_table(console, title, verdict_view(answer))
        for role, choice in (("best", answer.best), ("baseline", answer.baseline)):
            if choice:
                parts = (choice.cell, describe(choice.params), f"trial {choice.trial}")
                say(console, f"{role}: {', '.join(filter(None, parts))}")
        if answer.best.seeds > 1:
            title = f"Over {answer.best.seeds} seeds: mean ± deviation [95% interval]"
            print_table(console, title, confirm_view(answer))
    print_notes(console, answer.notes)

"""The spread of the best configuration and the baseline over their seeds."""

from tune_constraints.analysis.output._verdict_table import confirm_view
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section | None:
    if task.verdict.best is None or task.verdict.best.seeds < 2:
        return None
    return Section("_spread.html", {"spread": confirm_view(task.verdict)})

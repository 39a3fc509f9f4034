"""How much each parameter moves the score."""

from tune_constraints.analysis.output.report._section import Evidence, Section
from tune_constraints.analysis.statistics._importances import importances_of


def section(task: Evidence) -> Section | None:
    if task.ranking.constrained.empty:
        return None
    shares = importances_of(task.landscape)
    return Section("_importances.html", {"importances": shares}) if shares else None

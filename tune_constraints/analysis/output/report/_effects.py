"""The differences between axis values over cells that match otherwise."""

from tune_constraints.analysis.output._tables import effects_views
from tune_constraints.analysis.output.report._section import Evidence, Section
from tune_constraints.analysis.statistics._effects import effects_notes, effects_table


def section(task: Evidence) -> Section | None:
    if task.ranking.constrained.empty:
        return None
    table = effects_table(task.ranking, None, "score")
    notes = effects_notes(task.ranking, table)
    return Section("_effects.html", {"effects": effects_views(table), "effects_notes": notes})

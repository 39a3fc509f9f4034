"""The Pareto front, and the winner at each beta."""

from tune_constraints.analysis.output._figures import (
    draw_front,
)
from tune_constraints.analysis.output._plots import panels
from tune_constraints.analysis.output._tables import ranges_view
from tune_constraints.analysis.output.report._section import Evidence, Section, embed
from tune_constraints.analysis.statistics._tradeoffs import front_of, range_notes, ranges_of


def section(task: Evidence) -> Section | None:
    if task.ranking.constrained.empty:
        return None
    figure, (panel,) = panels(1, width=6.5, height=4.4)
    draw_front(panel, task.ranking)
    shown = ["cell", "trial", task.ranking.objective.shown_as, "violation"]
    values = {
        "front_figure": embed(figure, "png"),
        "front": front_of(task.ranking)[shown],
        "ranges": ranges_view(ranges_of(task.ranking)),
        "range_notes": range_notes(task.ranking, task.folders),
    }
    return Section("_tradeoffs.html", values, link="Trade-off", anchor="trade-off")

"""The top-k mean of each value on each axis."""

from tune_constraints.analysis.output._figures import (
    draw_top_k,
)
from tune_constraints.analysis.output._plots import panels
from tune_constraints.analysis.output._tables import top_views
from tune_constraints.analysis.output.report._section import Evidence, Section, embed
from tune_constraints.analysis.statistics._top import DEFAULT_K, top_notes, top_table
from tune_constraints.core._records import AXES


def section(task: Evidence) -> Section | None:
    if task.ranking.constrained.empty:
        return None
    table = top_table(task.landscape, None, DEFAULT_K)
    figure, axes = panels(len(AXES), height=3.8)
    for panel, axis in zip(axes, AXES, strict=True):
        draw_top_k(panel, task.by_beta, axis, DEFAULT_K)
    values = {
        "k": DEFAULT_K,
        "lines": embed(figure),
        "top": top_views(table, DEFAULT_K, task.ranking.objective),
        "behind": table[["axis", "value", "tried", "trials"]],
        "top_notes": top_notes(task.ranking, table),
    }
    return Section("_top.html", values, link="Axes", anchor="axes")

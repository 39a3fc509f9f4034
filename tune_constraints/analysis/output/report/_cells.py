"""Every cell's best configuration, as bars and as the paper's table."""

from tune_constraints.analysis.output._figures import (
    BAR_BETAS,
    draw_bars,
    usual_exploration,
)
from tune_constraints.analysis.output._paper_table import grid_of
from tune_constraints.analysis.output._plots import panels
from tune_constraints.analysis.output.report._section import Evidence, Section, embed


def section(task: Evidence) -> Section | None:
    if task.ranking.constrained.empty:
        return None
    figure, axes = panels(len(BAR_BETAS), height=3.8)
    for panel, beta in zip(axes, BAR_BETAS, strict=True):
        draw_bars(panel, task.by_beta[beta], usual_exploration(task.ranking))
    values = {"bars": embed(figure), "grid": grid_of(task.ranking)}
    return Section("_cells.html", values, link="Every cell", anchor="cells")

"""The trials that collapsed, diverged or failed."""

from tune_constraints._presentation import (
    trouble_view,
)
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section:
    values = {"trouble": trouble_view(task.ranking.trials)}
    return Section("_trouble.html", values, link="Trouble", anchor="trouble")

"""Each leading configuration's difference from the baseline."""

from tune_constraints._presentation import (
    compare_views,
)
from tune_constraints._records import BASELINE
from tune_constraints.analysis.output.report._section import Evidence, Section
from tune_constraints.analysis.statistics._compare import compare_table


def section(task: Evidence) -> Section | None:
    if task.verdict.best is None or task.verdict.best.seeds < 2:
        return None
    table = compare_table(task.ranking, [f"{task.ranking.split}score"], BASELINE)
    return Section("_compare.html", {"compared": compare_views(table)})

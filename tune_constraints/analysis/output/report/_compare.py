"""Each leading configuration's difference from the baseline."""

from tune_constraints.analysis.output._tables import compare_views
from tune_constraints.analysis.output.report._section import Evidence, Section
from tune_constraints.analysis.statistics._compare import compare_table
from tune_constraints.core._records import BASELINE


def section(task: Evidence) -> Section | None:
    answer = task.verdict
    if answer.best is None or (answer.best.seeds < 2 and answer.item_difference is None):
        return None
    table = compare_table(task.ranking, [f"{task.ranking.split}score"], BASELINE, task.folders)
    return Section("_compare.html", {"compared": compare_views(table)})

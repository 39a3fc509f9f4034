"""The sweep file that trains the best configuration again."""

from tune_constraints.analysis.output._reproduce import sweep_file_of
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section | None:
    if task.verdict.best is None:
        return None
    text = sweep_file_of(task.ranking, task.verdict.best, task.folders)
    return Section("_sweep_file.html", {"sweep_file": text}) if text else None

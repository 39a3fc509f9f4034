"""The trials that collapsed, diverged or failed."""

from tune_constraints.analysis.output._tables import trouble_view
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section:
    trials = task.ranking.trials
    if not task.quotes_data:  # An exception's message may quote the row that caused it.
        kinds = trials["error"].str.replace(r"(?s)^(\w+): .*", r"\1 (see `status`)", regex=True)
        trials = trials.assign(error=kinds)
    values = {"trouble": trouble_view(trials)}
    return Section("_trouble.html", values, link="Trouble", anchor="trouble")

"""The learning curves, and what the axis values logged."""

from tune_constraints.analysis.output._curves import MAX_CURVES, learning_curves, log_curves
from tune_constraints.analysis.output.report._section import Evidence, Section, embed


def section(task: Evidence) -> Section | None:
    curves = learning_curves(task.history, task.ranking)
    if curves is None:
        return None
    logs = log_curves(task.history)
    values = {
        "curves": embed(curves, "png"),
        "logs": embed(logs, "png") if logs else None,
        "max_curves": MAX_CURVES,
    }
    return Section("_training.html", values, link="Training", anchor="training")

"""The figures of the best configuration and the baseline, and the verdict's notes."""

from tune_constraints._presentation import (
    verdict_view,
)
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section:
    figures = verdict_view(task.verdict) if task.verdict.best else None
    return Section("_verdict.html", {"figures": figures})

"""The figures of each approach, the verdict's notes and the commands to run next."""

from tune_constraints.analysis.output._verdict_table import (
    choice_lines,
    next_steps,
    plain_notes,
    verdict_view,
)
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section:
    answer = task.verdict
    steps, commands = next_steps(answer)
    values = {"texts": plain_notes(answer) + steps, "commands": commands}
    if answer.best is None:
        return Section("_verdict.html", values)
    shown = {"figures": verdict_view(answer), "choices": choice_lines(answer)}
    return Section("_verdict.html", values | shown)

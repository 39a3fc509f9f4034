"""`--help`, with the commands under the step of the user's work that they serve."""

from typing import Any

from typer.core import TyperGroup

STEPS = {
    "Prepare": ("presets", "check", "doctor", "prepare", "cache"),
    "Run": ("run", "train", "status"),
    "Read": (
        *("best", "report", "errors", "results", "compare", "top", "effects"),
        *("pareto", "betas", "importances", "table", "figures", "study"),
    ),
    "Use": ("export", "evaluate", "predict"),
}

_MARGINS = 6


class CommandsByStep(TyperGroup):
    """Typer's own panels need its Rich markup, in which brackets in a help text would vanish."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        shown = {name: command for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, shown))
        listed = {name for names in STEPS.values() for name in names}
        others = tuple(name for name in shown if name not in listed)
        limit = formatter.width - width - _MARGINS
        for step, names in (STEPS | {"Other": others}).items():
            rows = [
                (name.ljust(width), shown[name].get_short_help_str(limit))
                for name in names
                if name in shown
            ]
            if rows:
                with formatter.section(step):
                    formatter.write_dl(rows)

"""Presenting tables, for the report and the commands: text formats, files and narrow views."""

from tune_constraints._presentation._files import to_parquet, write_file
from tune_constraints._presentation._labels import (
    performance_column,
    setting_text,
    settings_that_differ,
)
from tune_constraints._presentation._text import (
    cells_of,
    latex_table,
    latex_text,
    markdown_table,
    markdown_text,
    one_line,
    to_csv,
    to_json,
    to_latex,
    to_markdown,
    to_plain,
    unguard,
)
from tune_constraints._presentation.views._compare import compare_views
from tune_constraints._presentation.views._effects import effects_views
from tune_constraints._presentation.views._gains import gains_view
from tune_constraints._presentation.views._items import (
    changes_view,
    examples_view,
    items_text,
    shift_view,
    with_text_cells,
)
from tune_constraints._presentation.views._top import top_views
from tune_constraints._presentation.views._tradeoffs import beta_span, ranges_view, tradeoff_views
from tune_constraints._presentation.views._trials import trials_view, trouble_view
from tune_constraints._presentation.views._verdict import (
    choice_lines,
    confirm_view,
    describe,
    next_steps,
    plain_notes,
    verdict_view,
)

__all__ = [
    "beta_span",
    "cells_of",
    "changes_view",
    "choice_lines",
    "compare_views",
    "confirm_view",
    "describe",
    "effects_views",
    "examples_view",
    "gains_view",
    "items_text",
    "latex_table",
    "latex_text",
    "markdown_table",
    "markdown_text",
    "next_steps",
    "one_line",
    "performance_column",
    "plain_notes",
    "ranges_view",
    "setting_text",
    "settings_that_differ",
    "shift_view",
    "to_csv",
    "to_json",
    "to_latex",
    "to_markdown",
    "to_parquet",
    "to_plain",
    "top_views",
    "tradeoff_views",
    "trials_view",
    "trouble_view",
    "unguard",
    "verdict_view",
    "with_text_cells",
    "write_file",
]

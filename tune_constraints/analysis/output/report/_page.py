"""The page: an overview of the conditions, each task's recommendation, then its sections."""

from collections.abc import Callable
from pathlib import Path

from tune_constraints.analysis.output.report import (
    _cells,
    _compare,
    _effects,
    _importances,
    _items,
    _spread,
    _sweep_file,
    _top,
    _tradeoffs,
    _training,
    _trouble,
    _verdict,
)
from tune_constraints.analysis.output.report._overview import overview
from tune_constraints.analysis.output.report._section import Evidence, Section, templates
from tune_constraints.analysis.reading._query import select
from tune_constraints.analysis.reading._results import PathLike, join, read_history, read_sources
from tune_constraints.analysis.statistics._notes import folders_of
from tune_constraints.analysis.statistics._ranking import rankings
from tune_constraints.core._output_paths import write_file

SECTIONS: tuple[Callable[[Evidence], Section | None], ...] = (
    _verdict.section,
    _sweep_file.section,
    _spread.section,
    _compare.section,
    _items.section,
    _top.section,
    _effects.section,
    _importances.section,
    _cells.section,
    _tradeoffs.section,
    _training.section,
    _trouble.section,
)
"""In the page's order. Each gives None for a task about which it has nothing to show."""

_MOST_DRAWN = 3
_DRAWN = (_cells.section, _tradeoffs.section, _training.section)
"""The sections that are left out beyond `_MOST_DRAWN` conditions. Drawing is most of the time."""


def write_report(
    *sources: PathLike,
    output: PathLike,
    beta: float | None = None,
    query: str | None = None,
    quote_data: bool = False,
) -> Path:
    """Write the recommendation for each task of the sources, and the evidence, as one page.

    Args:
        query: Use only the trials for which this holds, such as those of one condition.
        quote_data: Also show examples of what the rules fixed and broke, and exceptions' messages.
    """
    loaded = read_sources(sources)
    history = read_history(loaded, beta)
    folders = folders_of(sources)
    results = join(loaded, beta)
    found = rankings(results if query is None else select(results, query), quiet=True)
    tasks = []
    for number, ranking in enumerate(found, 1):
        epochs = history.merge(ranking.trials[["sweep", "trial"]].drop_duplicates())
        tasks.append(Evidence(f"task{number}", ranking, epochs, loaded, folders, quote_data))
    opening = overview(found)
    is_brief = opening is not None and len(tasks) > _MOST_DRAWN
    chapters = [(task, _sections(task, is_brief)) for task in tasks]
    page = (
        templates()
        .get_template("_page.html")
        .render(tasks=tasks, chapters=chapters, sources=loaded, overview=opening, is_brief=is_brief)
    )
    return write_file(output, page.encode(errors="replace"), sources)


def _sections(task: Evidence, is_brief: bool) -> list[Section]:
    sections = (make(task) for make in SECTIONS if not (is_brief and make in _DRAWN))
    return [section for section in sections if section is not None]

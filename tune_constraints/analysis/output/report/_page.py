"""The page: each task's recommendation, then its sections."""

from collections.abc import Callable
from pathlib import Path

from tune_constraints._presentation import write_file
from tune_constraints.analysis.output.report import (
    _cells,
    _compare,
    _effects,
    _importances,
    _spread,
    _sweep_file,
    _top,
    _tradeoffs,
    _training,
    _trouble,
    _verdict,
)
from tune_constraints.analysis.output.report._section import Evidence, Section, templates
from tune_constraints.analysis.reading._results import PathLike, join, read_history, read_sources
from tune_constraints.analysis.statistics._ranking import rankings
from tune_constraints.analysis.statistics._unconfirmed import folders_of

SECTIONS: tuple[Callable[[Evidence], Section | None], ...] = (
    _verdict.section,
    _sweep_file.section,
    _spread.section,
    _compare.section,
    _top.section,
    _effects.section,
    _importances.section,
    _cells.section,
    _tradeoffs.section,
    _training.section,
    _trouble.section,
)
"""In the page's order. Each gives None for a task about which it has nothing to show."""


def write_report(*sources: PathLike, output: PathLike, beta: float | None = None) -> Path:
    """Write the recommendation for each task of the sources, and the evidence, as one page."""
    loaded = read_sources(sources)
    history = read_history(loaded, beta)
    folders = folders_of(sources)
    tasks = []
    for number, ranking in enumerate(rankings(join(loaded, beta), quiet=True), 1):
        epochs = history.merge(ranking.trials[["sweep", "trial"]].drop_duplicates())
        tasks.append(Evidence(f"task{number}", ranking, epochs, loaded, folders))
    chapters = [(task, _sections(task)) for task in tasks]
    page = (
        templates()
        .get_template("_page.html")
        .render(tasks=tasks, chapters=chapters, sources=loaded)
    )
    return write_file(output, page.encode(errors="replace"))


def _sections(task: Evidence) -> list[Section]:
    sections = (make(task) for make in SECTIONS)
    return [section for section in sections if section is not None]

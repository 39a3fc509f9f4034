"""The report: one HTML file with no script and nothing to fetch."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tune_constraints._records import AXES, BASELINE
from tune_constraints._store import SweepFolder
from tune_constraints.analysis.output import _curves, _figures, _text, _views
from tune_constraints.analysis.output._files import write_file
from tune_constraints.analysis.output._paper_table import grid_of
from tune_constraints.analysis.output._plots import panels, render
from tune_constraints.analysis.output._reproduce import sweep_file_for
from tune_constraints.analysis.reading._results import (
    PathLike,
    Source,
    join,
    read_history,
    read_sources,
)
from tune_constraints.analysis.statistics._compare import compare_table
from tune_constraints.analysis.statistics._effects import effects_notes, effects_table
from tune_constraints.analysis.statistics._optuna import importances_of
from tune_constraints.analysis.statistics._ranking import Ranking, rankings
from tune_constraints.analysis.statistics._top import top_notes, top_table
from tune_constraints.analysis.statistics._tradeoffs import front_of, range_notes, ranges_of
from tune_constraints.analysis.statistics._unconfirmed import Folders, folders_of
from tune_constraints.analysis.statistics._verdict import verdict_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_K = 5


def write_report(*sources: PathLike, output: PathLike, beta: float | None = None) -> Path:
    """Write the recommendation for each task of the sources, and the evidence, as one page."""
    import jinja2

    read = read_sources(sources)
    history = read_history(read, beta)
    tasks = [
        _task(ranking, read, history.merge(ranking.trials[["sweep", "trial"]].drop_duplicates()))
        for ranking in rankings(join(read, beta), quiet=True)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(cells_of=_text.cells_of, describe=_text.describe)
    page = environment.get_template("_report.html").render(
        tasks=tasks, sources=read, k=_K, max_curves=_curves.MAX_CURVES
    )
    return write_file(output, page.encode(errors="replace"))


def _task(ranking: Ranking, sources: list[Source], history: pd.DataFrame) -> dict[str, Any]:
    folders = folders_of(source.path for source in sources)
    answer = verdict_of(ranking, folders)
    parts: dict[str, Any] = {
        "name": ranking.task,
        "trials": len(ranking.trials),
        "answer": answer,
        "curves": _image(_curves.learning_curves(history, ranking), "png"),
        "dynamics": _image(_curves.integration_curves(history), "png"),
        "trouble": _views.trouble_view(ranking.trials),
    }
    if answer.best:
        parts["figures"] = _views.verdict_view(answer)
        parts["sweep_file"] = _sweep_file(ranking, sources)
        if answer.best.seeds > 1:
            parts["spread"] = _views.confirm_view(answer)
            metric = f"{ranking.split}score"
            parts["compared"] = _views.compare_views(compare_table(ranking, [metric], BASELINE))
    if len(_figures.constrained(ranking)):
        parts |= _axes(ranking) | _trade_off(ranking, folders)
    return parts


def _axes(ranking: Ranking) -> dict[str, Any]:
    top, matched = top_table(ranking, None, _K), effects_table(ranking, None, "score")
    by_beta = _figures.scan(ranking)
    lines, axes = panels(3, height=3.8)
    for panel, axis in zip(axes, AXES, strict=True):
        _figures.draw_top_k(panel, by_beta, axis, _K)
    bars, axes = panels(3, height=3.8)
    for panel, beta in zip(axes, _figures.BAR_BETAS, strict=True):
        _figures.draw_bars(panel, by_beta[beta], _figures.usual_exploration(ranking))
    return {
        "top": _views.top_views(top, _K, ranking.objective),
        "top_notes": top_notes(ranking, top),
        "behind": top[["axis", "value", "tried", "trials"]],
        "effects": _views.effects_views(matched),
        "effects_notes": effects_notes(ranking, matched),
        "importances": importances_of(ranking),
        "lines": _image(lines),
        "bars": _image(bars),
        "grid": grid_of(ranking),
    }


def _trade_off(ranking: Ranking, folders: Folders) -> dict[str, Any]:
    figure, (panel,) = panels(1, 6.5, 4.4)
    _figures.draw_front(panel, ranking)
    return {
        "front_figure": _image(figure, "png"),
        "front": front_of(ranking)[["cell", "trial", "performance", "violation"]],
        "ranges": _views.ranges_view(ranges_of(ranking)),
        "range_notes": range_notes(ranking, folders),
    }


def _sweep_file(ranking: Ranking, sources: list[Source]) -> str | None:
    winner = ranking.rows(ranking.ranked.index[0]).iloc[0]
    for source in sources:
        if source.manifest and (source.rows["sweep"] == winner["sweep"]).any():
            # From the ledger, because a table's column cannot keep 64 apart from 64.0.
            records = SweepFolder(source.path).trials()
            params = next(record.params for record in records if record.trial == winner["trial"])
            return sweep_file_for(source.manifest, params)
    return None


def _image(figure: "Figure | None", format: str = "svg") -> dict[str, Any] | None:
    if figure is None:
        return None
    kind = "svg+xml" if format == "svg" else format
    data = base64.b64encode(render(figure, format)).decode()
    return {
        "source": f"data:image/{kind};base64,{data}",
        "width": round(84 * figure.get_figwidth()),
    }

"""The commands that turn results into a report, a paper's table and figures, or a study."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from tune_constraints.cli._analysis_options import Beta, K, Output, Query, Sources
from tune_constraints.cli._formats import Format, choose_format, write_text

logger = logging.getLogger(__name__)

Target = Annotated[Path, typer.Option("-o", "--output", help="Where to write.")]


def report(
    sources: Sources,
    output: Target = Path("report.html"),
    beta: Beta = None,
    query: Query = None,
    quote_data: Annotated[
        bool, typer.Option("--quote-data", help="Show examples, with the texts of your data.")
    ] = False,
) -> None:
    """Write the answer and its evidence as one HTML file."""
    from tune_constraints.analysis import write_report

    page = write_report(*sources, output=output, beta=beta, query=query, quote_data=quote_data)
    logger.info("Wrote %s", page)


def table(
    sources: Sources,
    beta: Beta = None,
    query: Query = None,
    format: Annotated[str | None, typer.Option(help="markdown (default), latex or csv.")] = None,
    output: Output = None,
) -> None:
    """Give every cell's figures, as in Song and Lee's Table 3."""
    from tune_constraints.analysis import load_results, paper_table

    if not format:
        format = choose_format(None, output).value if output else Format.markdown.value
    write_text(paper_table(load_results(*sources, beta=beta, query=query), format), output)


def figures(
    sources: Sources,
    output: Target = Path("figures"),
    format: Annotated[
        list[str] | None, typer.Option(help="png (default), svg or pdf; may be repeated.")
    ] = None,
    exploration: Annotated[
        str | None, typer.Option(help="The one that the bars show, such as sampling-10.")
    ] = None,
    k: K = 5,
    query: Query = None,
) -> None:
    """Draw Song and Lee's Figures 1 to 6, and an ablation's gains, into a folder."""
    from tune_constraints.analysis import load_results, paper_figures, save_figures
    from tune_constraints.core import InputError

    try:
        results = load_results(*sources, query=query)
    except InputError:  # The sources' objectives may differ. Any other fault is raised again.
        results = load_results(*sources, beta=1, query=query)
    drawn = paper_figures(results, exploration=exploration, k=k)
    written = save_figures(drawn, output, format or "png", sources=sources)
    logger.info("Wrote %d files in %s", len(written), output)


def study(sources: Sources, output: Target = Path("study.db"), beta: Beta = None) -> None:
    """Write a study that optuna-dashboard opens."""
    from tune_constraints.analysis import export_study

    path = export_study(*sources, output=output, beta=beta)
    logger.info("Open it with: optuna-dashboard %s", shlex.quote(f"sqlite:///{path}"))

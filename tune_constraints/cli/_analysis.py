"""The commands that read results. Each imports `analysis` itself, so `--help` needs no pandas."""

import typer

from tune_constraints.cli._analysis_compare import compare, effects
from tune_constraints.cli._analysis_errors import errors
from tune_constraints.cli._analysis_files import figures, report, study, table
from tune_constraints.cli._analysis_results import results
from tune_constraints.cli._analysis_top import importances, top
from tune_constraints.cli._analysis_tradeoffs import betas, pareto
from tune_constraints.cli._analysis_verdict import best
from tune_constraints.cli._formats import WritingCommand


def register(app: typer.Typer) -> None:
    tables = (results, best, errors, top, compare, effects, pareto, betas, importances)
    for command in (*tables, report, table, figures, study):
        app.command(cls=WritingCommand)(command)

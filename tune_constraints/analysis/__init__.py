"""Results tables, rankings, statistics, figures and the report. Needs neither torch nor Ray."""

from tune_constraints.analysis.output._figures import paper_figures, save_figures
from tune_constraints.analysis.output._paper_table import paper_table
from tune_constraints.analysis.output._report import write_report
from tune_constraints.analysis.reading._results import load_results
from tune_constraints.analysis.statistics._compare import compare
from tune_constraints.analysis.statistics._effects import effects
from tune_constraints.analysis.statistics._intervals import Estimate
from tune_constraints.analysis.statistics._optuna import export_study, importances
from tune_constraints.analysis.statistics._top import top_k
from tune_constraints.analysis.statistics._tradeoffs import beta_ranges, pareto_front
from tune_constraints.analysis.statistics._verdict import Choice, Verdict, verdict

__all__ = [
    "Choice",
    "Estimate",
    "Verdict",
    "beta_ranges",
    "compare",
    "effects",
    "export_study",
    "importances",
    "load_results",
    "paper_figures",
    "paper_table",
    "pareto_front",
    "save_figures",
    "top_k",
    "verdict",
    "write_report",
]

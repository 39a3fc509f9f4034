"""Results tables, rankings, statistics, figures and the report. Needs neither torch nor Ray."""

from tune_constraints.analysis.output._figures import paper_figures, save_figures
from tune_constraints.analysis.output._paper_table import paper_table
from tune_constraints.analysis.output._report import write_report
from tune_constraints.analysis.output._reproduce import best_sweep_file
from tune_constraints.analysis.output._study import export_study
from tune_constraints.analysis.reading._complete import objective_of
from tune_constraints.analysis.reading._results import load_results
from tune_constraints.analysis.statistics._choice import Choice
from tune_constraints.analysis.statistics._compare import compare
from tune_constraints.analysis.statistics._effects import effects
from tune_constraints.analysis.statistics._errors import errors
from tune_constraints.analysis.statistics._gains import gains
from tune_constraints.analysis.statistics._importances import importances
from tune_constraints.analysis.statistics._intervals import Estimate
from tune_constraints.analysis.statistics._item_intervals import ItemDifference
from tune_constraints.analysis.statistics._top import top_k
from tune_constraints.analysis.statistics._tradeoffs import beta_ranges, pareto_front
from tune_constraints.analysis.statistics._verdict import Summary, Verdict, summary, verdict
from tune_constraints.core._note import Note

__all__ = [
    "Choice",
    "Estimate",
    "ItemDifference",
    "Note",
    "Summary",
    "Verdict",
    "best_sweep_file",
    "beta_ranges",
    "compare",
    "effects",
    "errors",
    "export_study",
    "gains",
    "importances",
    "load_results",
    "objective_of",
    "paper_figures",
    "paper_table",
    "pareto_front",
    "save_figures",
    "summary",
    "top_k",
    "verdict",
    "write_report",
]

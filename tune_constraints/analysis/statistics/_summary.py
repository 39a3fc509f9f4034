"""What a sweep found, in brief."""

from dataclasses import dataclass, field

import pandas as pd

from tune_constraints.analysis.reading._results import PathLike, load_results
from tune_constraints.analysis.statistics._gains import ablated_keys, gains_notes, gains_table
from tune_constraints.analysis.statistics._ranking import rankings
from tune_constraints.analysis.statistics._top import DEFAULT_K, check_k, top_notes, top_table
from tune_constraints.analysis.statistics._unconfirmed import folders_of
from tune_constraints.analysis.statistics._verdict import Verdict, verdict_of


@dataclass(frozen=True, eq=False)
class Summary:
    """One task's verdict and per-axis top-k, as `run` prints them when a sweep ends.

    Attributes:
        verdict: The best configuration beside the baseline.
        top: The task's rows of `top_k`, for all three axes.
        k: How many of each value's cells `top` averages.
        top_notes: Whatever makes `top` an unfair comparison.
        trials: The number of trials, whatever their status.
        errors: The number of trials that ended with each error message, commonest first.
        gains: Its rows of `gains` if it is one of several conditions, and otherwise None.
        gains_notes: What a reader must know before comparing those conditions.
    """

    verdict: Verdict
    top: pd.DataFrame
    k: int
    top_notes: list[str]
    trials: int
    errors: dict[str, int]
    gains: pd.DataFrame | None = None
    gains_notes: list[str] = field(default_factory=list)


def summary(*sources: PathLike, k: int = DEFAULT_K, beta: float | None = None) -> list[Summary]:
    """Summarise each task and condition of the sources: sweep folders, or CSV or Parquet tables."""
    check_k(k)
    found = rankings(load_results(*sources, beta=beta), quiet=True)
    folders = folders_of(sources)
    is_ablation, notes = bool(ablated_keys(found)), gains_notes(found)
    summaries = []
    for ranking in found:
        top = top_table(ranking, None, k)
        summaries.append(
            Summary(
                verdict=verdict_of(ranking, folders),
                top=top,
                k=k,
                top_notes=top_notes(ranking, top),
                trials=len(ranking.trials),
                errors=ranking.trials["error"].value_counts().to_dict(),
                gains=gains_table([ranking]) if is_ablation else None,
                gains_notes=notes,
            )
        )
    return summaries

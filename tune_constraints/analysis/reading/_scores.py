"""Choosing a table's objective, and computing the columns that follow from it."""

import pandas as pd

from tune_constraints._presentation import performance_column
from tune_constraints._records import OBJECTIVE
from tune_constraints.analysis.reading._columns import arrange, conditions, settings
from tune_constraints.core import InputError, Objective, h_beta


def objective_of(results: pd.DataFrame, beta: float | None = None) -> Objective:
    """The objective by which the results are ranked.

    Args:
        beta: Give H-beta at this beta, even for a sweep with a limit on violation.

    Raises:
        InputError: If the rows have different objectives and no `beta` is given.
    """
    recorded = results.reindex(columns=list(OBJECTIVE)).drop_duplicates().to_dict("records")
    objectives = [
        Objective.parse({OBJECTIVE[k]: v for k, v in row.items() if pd.notna(v)}, "objective")
        for row in recorded
    ] or [Objective.parse({})]
    first = with_metric(objectives[0], results)
    if beta is not None:
        return first.at_beta(beta)
    distinct = dict.fromkeys((objective.beta, str(objective)) for objective in objectives)
    if len(distinct) > 1:
        raise InputError(
            f"the sources have different objectives ({'; '.join(name for _, name in distinct)}). "
            "Give one beta to rank them all by: --beta B, or beta=B in Python"
        )
    return first


def with_metric(objective: Objective, results: pd.DataFrame) -> Objective:
    """The objective, naming the metric if all the rows share one. Rows differ only by set-up."""
    return Objective.parse(objective.model_dump() | {"metric": performance_column(results)})


def ablates_objective(results: pd.DataFrame) -> bool:
    """Whether each condition has an objective of its own."""
    return any(key.partition(".")[0] == "objective" for key in conditions(results))


def with_scores(results: pd.DataFrame, objective: Objective) -> pd.DataFrame:
    """Recompute `h_beta`, `score` and `violation_upper`, on validation and on test data."""
    added = {column: getattr(objective, field) for column, field in OBJECTIVE.items()}
    diverged = results["status"] == "diverged"
    if {"epoch", "epochs"} <= set(results.columns):
        diverged &= (results["epoch"] == results["epochs"]).astype(bool)
    for prefix in ("", "test_", "enforced_", "test_enforced_", "untrained_"):
        if not {f"{prefix}performance", f"{prefix}violation"} <= set(results.columns):
            continue
        performance = results[f"{prefix}performance"].astype(float)
        violation = results[f"{prefix}violation"].astype(float)
        added[f"{prefix}h_beta"] = h_beta(performance, 1 - violation, objective.beta)
        if prefix not in ("", "test_"):
            continue
        collapsed = results["collapsed"]
        if prefix and "test_collapsed" in results:
            collapsed = collapsed | results["test_collapsed"].astype("boolean").fillna(False)
        collapsed = collapsed.astype(bool)
        score = objective.score(performance, violation, collapsed)
        if f"{prefix}items" in results:
            items = results[f"{prefix}items"].astype(float)
            added[f"{prefix}violation_upper"] = objective.violation_bound(violation, items)
            score = objective.score(performance, violation, collapsed, items).where(
                items > 0, score
            )
        added[f"{prefix}score"] = score.mask(diverged, 0.0)
    scored = results.assign(**added).astype({"objective_max_violation": float})
    return arrange(scored, settings(results))

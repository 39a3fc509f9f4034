"""Rows of a results table as Optuna's trials."""

from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

STATES = {"completed": "COMPLETE", "pruned": "PRUNED", "diverged": "FAIL", "failed": "FAIL"}
_ATTRIBUTES = (
    "trial",
    "cell",
    "status",
    "error",
    "seconds",
    "collapsed",
    "performance",
    "violation",
    "test_performance",
    "test_violation",
)


_MOST_CATEGORIES = 5  # A number with so few values was most likely chosen from a list.


def optuna_trials(
    rows: pd.DataFrame, names: list[str], curves: dict[tuple[str, str], dict[int, float]]
) -> "list[FrozenTrial]":
    """A trial for each row, with the parameters `names` and its score by epoch from `curves`."""
    from optuna.trial import TrialState, create_trial

    space = {name: _distribution(rows[name].dropna()) for name in names if rows[name].notna().any()}
    trials = []
    for row in rows.to_dict("records"):
        params = {name: row[name] for name in space if pd.notna(row[name])}
        state = TrialState[STATES[row["status"]]]
        trials.append(
            create_trial(
                state=state,
                value=None if state == TrialState.FAIL or pd.isna(row["score"]) else row["score"],
                params=params,
                distributions={name: space[name] for name in params},
                intermediate_values=curves.get((row["sweep"], row["trial"]), {}),
                user_attrs={name: row[name] for name in _ATTRIBUTES if pd.notna(row.get(name))},
            )
        )
    return trials


def _distribution(values: pd.Series) -> "BaseDistribution":
    """The range that the trials cover, since an extended or pooled sweep has no single one."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    distinct = values.drop_duplicates().tolist()
    if pd.api.types.is_bool_dtype(values) or not pd.api.types.is_numeric_dtype(values):
        return CategoricalDistribution(distinct)
    if len(distinct) <= _MOST_CATEGORIES:
        return CategoricalDistribution(sorted(distinct))
    low, high = min(distinct), max(distinct)
    spans_a_decade = low > 0 and high >= 10 * low
    return FloatDistribution(low, high, log=spans_a_decade)

"""Which parameters set the best trials apart."""

import logging
import warnings

import pandas as pd

from tune_constraints._records import BASELINE, CELL, quiet_optuna
from tune_constraints.analysis.statistics._optuna import optuna_trials
from tune_constraints.analysis.statistics._ranking import Ranking, rankings

logger = logging.getLogger(__name__)

MIN_TRIALS = 10


def importances(results: pd.DataFrame, *, beta: float | None = None) -> pd.DataFrame:
    """How much each `parameter` sets the best search trials apart, by Optuna's PED-ANOVA.

    A task's `importance` sums to 1, over the completed search trials other than baselines.
    """
    rows = []
    for ranking in rankings(results, beta, quiet=True):
        shares = importances_of(ranking)
        if not shares:
            logger.warning(
                "%s: importances need %d completed search trials that differ in their settings.",
                ranking.task,
                MIN_TRIALS,
            )
        rows += [(ranking.task, name, share) for name, share in shares.items()]
    return pd.DataFrame(rows, columns=["task", "parameter", "importance"])


def importances_of(ranking: Ranking) -> dict[str, float]:
    """Each parameter's share, or nothing if the trials are too few or too alike."""
    rows = ranking.trials
    rows = rows[(rows["stage"] == "search") & (rows["status"] == "completed")]
    rows = rows[(rows["loss"] != BASELINE) & rows["score"].notna()]
    varied = [name for name in (*CELL, *ranking.settings) if rows[name].nunique() > 1]
    if len(rows) < MIN_TRIALS or not varied or rows["score"].nunique() < 2:
        return {}

    import optuna

    with quiet_optuna(), warnings.catch_warnings():
        # Optuna warns when just one trial has, or lacks, a conditional parameter.
        warnings.filterwarnings("ignore", "Some regimes for parameter")
        study = optuna.create_study(direction="maximize")
        study.add_trials(optuna_trials(rows, varied, {}))
        return {k: float(v) for k, v in optuna.importance.get_param_importances(study).items()}

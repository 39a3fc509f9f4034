"""A sweep's search trials as an Optuna study, for its importances and its dashboard."""

import logging
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tune_constraints._records import BASELINE
from tune_constraints.analysis.output._files import write_file
from tune_constraints.analysis.reading._columns import CELL
from tune_constraints.analysis.reading._results import PathLike, join, read_history, read_sources
from tune_constraints.analysis.statistics._ranking import Ranking, rankings
from tune_constraints.core import InputError

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

logger = logging.getLogger(__name__)

MIN_TRIALS = 10
_MARK = "written_by_tune_constraints"
_STATES = {"completed": "COMPLETE", "pruned": "PRUNED", "diverged": "FAIL", "failed": "FAIL"}
_ATTRIBUTES = (
    *("trial", "cell", "status", "error", "seconds", "collapsed"),
    *("performance", "violation", "test_performance", "test_violation"),
)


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
                *(ranking.task, MIN_TRIALS),
            )
        rows += [(ranking.task, name, share) for name, share in shares.items()]
    return pd.DataFrame(rows, columns=["task", "parameter", "importance"])


def importances_of(ranking: Ranking) -> dict[str, float]:
    rows = ranking.trials
    rows = rows[(rows["stage"] == "search") & (rows["status"] == "completed")]
    rows = rows[(rows["loss"] != BASELINE) & rows["score"].notna()]
    varied = [name for name in (*CELL, *ranking.settings) if rows[name].nunique() > 1]
    if len(rows) < MIN_TRIALS or not varied or rows["score"].nunique() < 2:
        return {}
    with _quiet_optuna() as optuna, warnings.catch_warnings():
        # Optuna warns when just one trial has, or lacks, a conditional parameter.
        warnings.filterwarnings("ignore", "Some regimes for parameter")
        study = optuna.create_study(direction="maximize")
        study.add_trials(_trials(rows, varied, {}))
        return {k: float(v) for k, v in optuna.importance.get_param_importances(study).items()}


def export_study(*sources: PathLike, output: PathLike, beta: float | None = None) -> Path:
    """Write an SQLite file with a study for each task: `optuna-dashboard sqlite:///OUTPUT`.

    It has the finished search trials: pruned ones as pruned, diverged ones as failed, and the
    score of every epoch as an intermediate value.
    """
    _refuse_other_databases(Path(output).expanduser())
    read = read_sources(sources)
    history = read_history(read, beta)
    curves: dict[tuple[str, str], dict[int, float]] = {}
    for sweep, trial, epoch, score in history[["sweep", "trial", "epoch", "score"]].to_numpy():
        curves.setdefault((sweep, trial), {})[int(epoch)] = score
    # In memory first: on disk, Optuna would wait for a sync several times for each trial.
    with closing(sqlite3.connect(":memory:")) as database, _quiet_optuna() as optuna:
        storage = optuna.storages.RDBStorage(
            "sqlite://", engine_kwargs={"creator": lambda: database}
        )
        for ranking in rankings(join(read, beta), quiet=True):
            rows = ranking.trials
            rows = rows[(rows["stage"] == "search") & rows["status"].isin(list(_STATES))]
            rows = rows[(rows["status"] != "completed") | rows["score"].notna()]
            study = optuna.create_study(
                storage=storage, study_name=ranking.task, direction="maximize"
            )
            study.set_user_attr(_MARK, True)
            study.set_user_attr("objective", str(ranking.objective))
            study.add_trials(_trials(rows, [*CELL, *ranking.settings], curves))
        content = database.serialize()
        storage.remove_session()
        storage.engine.dispose()
    return write_file(output, content)


def _refuse_other_databases(path: Path) -> None:
    if not path.is_file():
        return
    others = (
        "SELECT COUNT(*) FROM studies WHERE study_id NOT IN "
        "(SELECT study_id FROM study_user_attributes WHERE key = ?)"
    )
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            ours = database.execute(others, [_MARK]).fetchone()[0] == 0
    except sqlite3.Error:
        ours = False
    if not ours and path.stat().st_size:
        raise InputError(f"{path} exists and is not an earlier export: choose another name")


@contextmanager
def _quiet_optuna() -> Iterator[Any]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)


def _trials(
    rows: pd.DataFrame, names: list[str], curves: dict[tuple[str, str], dict[int, float]]
) -> "list[FrozenTrial]":
    from optuna.trial import TrialState, create_trial

    space = {name: _distribution(rows[name].dropna()) for name in names if rows[name].notna().any()}
    trials = []
    for row in rows.to_dict("records"):
        params = {name: row[name] for name in space if pd.notna(row[name])}
        state = TrialState[_STATES[row["status"]]]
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
    if len(distinct) <= 5:
        return CategoricalDistribution(sorted(distinct))
    low, high = min(distinct), max(distinct)
    return FloatDistribution(low, high, log=0 < 10 * low <= high)

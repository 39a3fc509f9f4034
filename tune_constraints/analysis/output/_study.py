"""A sweep as an Optuna study on disk, for optuna-dashboard."""

import json
import math
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tune_constraints.analysis.reading._results import PathLike, join, read_history, read_sources
from tune_constraints.analysis.statistics._ranking import rankings
from tune_constraints.core import InputError
from tune_constraints.core._columns import CELL
from tune_constraints.core._optuna_logging import quiet_optuna
from tune_constraints.core._output_paths import write_file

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


_MARK = "written_by_tune_constraints"


def export_study(*sources: PathLike, output: PathLike, beta: float | None = None) -> Path:
    """Write an SQLite file with a study for each task: `optuna-dashboard sqlite:///OUTPUT`.

    It has the finished search trials: pruned ones as pruned, diverged ones as failed, and the
    score of every epoch as an intermediate value.
    """
    import optuna

    _refuse_other_databases(Path(output).expanduser())
    read = read_sources(sources)
    history = read_history(read, beta)
    curves: dict[tuple[str, str], dict[int, float]] = {}
    for sweep, trial, epoch, score in history[["sweep", "trial", "epoch", "score"]].to_numpy():
        curves.setdefault((sweep, trial), {})[int(epoch)] = score
    # In memory first: on disk, Optuna would wait for a sync several times for each trial.
    with closing(sqlite3.connect(":memory:")) as database, quiet_optuna():
        storage = optuna.storages.RDBStorage(
            "sqlite://", engine_kwargs={"creator": lambda: database}
        )
        for ranking in rankings(join(read, beta), quiet=True):
            rows = ranking.trials
            rows = rows[(rows["stage"] == "search") & rows["status"].isin(list(STATES))]
            rows = rows[(rows["status"] != "completed") | rows["score"].notna()]
            study = optuna.create_study(
                storage=storage, study_name=ranking.task, direction="maximize"
            )
            study.set_user_attr(_MARK, True)
            study.set_user_attr("objective", str(ranking.objective))
            trials = optuna_trials(rows, [*CELL, *ranking.settings], curves)
            _insert_trials(database, storage.get_study_id_from_name(study.study_name), trials)
        content = database.serialize()
        storage.remove_session()
        storage.engine.dispose()
    return write_file(output, content, sources)


_COLUMNS_BY_TABLE = {
    "trials": "number, study_id, state, datetime_start, datetime_complete",
    "trial_values": "objective, value, value_type",
    "trial_params": "param_name, param_value, distribution_json",
    "trial_user_attributes": "key, value_json",
    "trial_intermediate_values": "step, intermediate_value, intermediate_value_type",
}
"""Optuna's tables, and their columns after `trial_id`."""


def _insert_trials(
    database: sqlite3.Connection, study_id: int, trials: "list[FrozenTrial]"
) -> None:
    """Store what `Study.add_trials` would. It makes dozens of queries for each trial."""
    from optuna.distributions import distribution_to_json

    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
    (stored,) = database.execute("SELECT COUNT(*) FROM trials").fetchone()
    rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for number, trial in enumerate(trials):
        trial_id = stored + number + 1
        rows["trials"].append((trial_id, number, study_id, trial.state.name, now, now))
        if trial.value is not None:
            rows["trial_values"].append((trial_id, 0, trial.value, "FINITE"))
        for name, distribution in trial.distributions.items():
            value = distribution.to_internal_repr(trial.params[name])
            rows["trial_params"].append((trial_id, name, value, distribution_to_json(distribution)))
        for name, attribute in trial.user_attrs.items():
            rows["trial_user_attributes"].append((trial_id, name, json.dumps(attribute)))
        for epoch, score in trial.intermediate_values.items():
            value_and_type = (None, "NAN") if math.isnan(score) else (score, "FINITE")
            rows["trial_intermediate_values"].append((trial_id, epoch, *value_and_type))
    for table, values in rows.items():
        marks = ", ".join("?" * len(values[0]))
        insert = f"INSERT INTO {table} (trial_id, {_COLUMNS_BY_TABLE[table]}) VALUES ({marks})"
        database.executemany(insert, values)
    database.commit()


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

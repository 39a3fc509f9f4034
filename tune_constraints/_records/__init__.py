"""A cell, a trial's record, the rule that ranks records, and the schema of their columns."""

from tune_constraints._records._cell import AXES, BASELINE, Cell
from tune_constraints._records._collapse import explain_collapse
from tune_constraints._records._items import (
    Failure,
    ItemTexts,
    Shown,
    SplitOutputs,
    Text,
    TrialOutputs,
    is_same_figure,
)
from tune_constraints._records._paper import PAPER_K, PAPER_SAMPLES, PAPER_VALUES
from tune_constraints._records._quiet_optuna import quiet_optuna
from tune_constraints._records._ranking import is_ranked, rank, score_of
from tune_constraints._records._record import Report, Stage, TrialRecord, digest
from tune_constraints._records._schema import (
    CELL,
    COMMON_SETTINGS,
    CONDITION_COLUMNS,
    FORECASTS,
    IDENTITY,
    MEASURED,
    OBJECTIVE,
    OUTCOME,
    PROVENANCE,
    SETTING_COLUMNS,
    STANDARD,
    SUPERSEDED,
    NameClash,
    Schema,
)
from tune_constraints._records._selection import is_complete, selected_epoch
from tune_constraints._records._standings import Outcome, Standing, standings, unconfirmed_leader
from tune_constraints._records._values import (
    ENFORCEMENT,
    TIME_LIMIT_REACHED,
    Measured,
    Metrics,
    Params,
    ParamValue,
    without_enforced,
)

__all__ = [
    "AXES",
    "BASELINE",
    "CELL",
    "COMMON_SETTINGS",
    "CONDITION_COLUMNS",
    "ENFORCEMENT",
    "FORECASTS",
    "IDENTITY",
    "MEASURED",
    "OBJECTIVE",
    "OUTCOME",
    "PAPER_K",
    "PAPER_SAMPLES",
    "PAPER_VALUES",
    "PROVENANCE",
    "SETTING_COLUMNS",
    "STANDARD",
    "SUPERSEDED",
    "TIME_LIMIT_REACHED",
    "Cell",
    "Failure",
    "ItemTexts",
    "Measured",
    "Metrics",
    "NameClash",
    "Outcome",
    "ParamValue",
    "Params",
    "Report",
    "Schema",
    "Shown",
    "SplitOutputs",
    "Stage",
    "Standing",
    "Text",
    "TrialOutputs",
    "TrialRecord",
    "digest",
    "explain_collapse",
    "is_complete",
    "is_ranked",
    "is_same_figure",
    "quiet_optuna",
    "rank",
    "score_of",
    "selected_epoch",
    "standings",
    "unconfirmed_leader",
    "without_enforced",
]

"""A cell, a trial's record, the rule that ranks records, and the schema of their columns."""

from tune_constraints._records._cell import AXES, BASELINE, Cell
from tune_constraints._records._ranking import is_ranked, rank, score_of
from tune_constraints._records._record import Metrics, Stage, TrialRecord, digest
from tune_constraints._records._schema import (
    CELL,
    COMMON_SETTINGS,
    IDENTITY,
    MEASURED,
    OBJECTIVE,
    OUTCOME,
    PROVENANCE,
    SETTING_COLUMNS,
    STANDARD,
    NameClash,
    Schema,
)
from tune_constraints._records._standings import Outcome, Standing, standings, unconfirmed_leader

__all__ = [
    "AXES",
    "BASELINE",
    "CELL",
    "COMMON_SETTINGS",
    "IDENTITY",
    "MEASURED",
    "OBJECTIVE",
    "OUTCOME",
    "PROVENANCE",
    "SETTING_COLUMNS",
    "STANDARD",
    "Cell",
    "Metrics",
    "NameClash",
    "Outcome",
    "Schema",
    "Stage",
    "Standing",
    "TrialRecord",
    "digest",
    "is_ranked",
    "rank",
    "score_of",
    "standings",
    "unconfirmed_leader",
]

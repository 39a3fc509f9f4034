"""From the conditions of a sweep with `ablate` to rows that say which condition they belong to."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tune_constraints._records import CONDITION_COLUMNS, digest
from tune_constraints._spec import value_text
from tune_constraints._store import Ablation, SweepFolder
from tune_constraints.analysis.reading._sweeps import set_apart


@dataclass(frozen=True)
class ConditionLabels:
    """What tells a condition's rows from those of the others.

    Attributes:
        columns: Each ablated key's value, as its column holds it.
        compares: Whether it has a part in the ablation's set-up that is read.
        objective: For a dropped condition, that of the others. It is scored as they are.
    """

    columns: dict[str, Any]
    compares: bool
    objective: dict[str, Any] | None

    def add_to(self, rows: pd.DataFrame, path: Path) -> pd.DataFrame:
        """The rows of the folder at `path`, with the condition's columns and its own set-up."""
        setups = {setup: digest([setup, self.columns]) for setup in rows["setup"].unique()}
        labels = {
            "sweep": f"{path.parent.name}/{path.name}",
            "setup": rows["setup"].map(setups).astype("str"),
            CONDITION_COLUMNS: json.dumps(list(self.columns)),
        }
        rows = set_apart(rows, self.columns.keys(), "logged_", path)
        return rows.assign(**self.columns, **labels)


def conditions_in(
    root: SweepFolder, ablation: Ablation
) -> Iterator[tuple[SweepFolder, ConditionLabels]]:
    """Each condition's folder, dropped ones too."""
    found, shown = root.conditions(ablation), root.setup_of(ablation)
    current = [folder for condition, folder in found if not condition.dropped]
    texts = [key for key in ablation.keys if _needs_text(ablation, key)]
    for condition, folder in found:
        objective = None
        if condition.dropped and current and not ablation.varies("objective"):
            objective = current[0].manifest().spec["objective"]
        columns = {
            key: value_text(value) if key in texts and value is not None else value
            for key, value in condition.values.items()
        }
        yield folder, ConditionLabels(columns, condition.is_in(shown), objective)


def _needs_text(ablation: Ablation, key: str) -> bool:
    """Whether a key's values are not all numbers, nor all truth values. A column has one type."""
    kinds = {type(condition.values[key]) for condition in ablation.conditions} - {type(None)}
    return not (kinds <= {int, float} or kinds == {bool})

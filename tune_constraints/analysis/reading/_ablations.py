"""From the conditions of a sweep with `ablate` to rows that say which condition they belong to."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tune_constraints._records import CONDITION_COLUMNS, digest
from tune_constraints._spec import value_text
from tune_constraints._store import Ablation, Manifest, SweepFolder
from tune_constraints.analysis.reading._sweeps import set_apart


@dataclass(frozen=True)
class ConditionLabels:
    """What tells a condition's rows from those of the others.

    Attributes:
        columns: Each ablated key's value, as its column holds it.
    """

    columns: dict[str, Any]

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
) -> Iterator[tuple[SweepFolder, Manifest, ConditionLabels]]:
    """Each condition's folder and manifest, dropped ones too.

    A dropped condition is scored as the others are, although it never ran under their objective.
    """
    found = [(c, folder, folder.manifest()) for c, folder in root.conditions(ablation)]
    current = [manifest for condition, _, manifest in found if not condition.dropped]
    texts = [key for key in ablation.keys if _needs_text(ablation, key)]
    for condition, folder, manifest in found:
        if condition.dropped and current and not ablation.varies("objective"):
            manifest.spec["objective"] = current[0].spec["objective"]
        columns = {
            key: value_text(value) if key in texts and value is not None else value
            for key, value in condition.values.items()
        }
        yield folder, manifest, ConditionLabels(columns)


def _needs_text(ablation: Ablation, key: str) -> bool:
    """Whether a key's values are not all numbers, nor all truth values. A column has one type."""
    kinds = {type(condition.values[key]) for condition in ablation.conditions} - {type(None)}
    return not (kinds <= {int, float} or kinds == {bool})

"""A sweep's space as its trials show it, and a surface of the score over it."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from tune_constraints._records import BASELINE, CELL, FORECASTS, PAPER_VALUES, Cell, Params
from tune_constraints._surrogate import MIN_OBSERVATIONS, Coordinates, Observation, Surface
from tune_constraints.analysis.statistics._ranking import Ranking

_CANDIDATES = 32  # For each cell.


class Landscape:
    """The cells and ranges of one ranking, read off its rows, so that a query narrows them too.

    Attributes:
        trials: The rows that the surface learns from: those with a constraint loss that completed,
            were pruned or diverged.
        settings: The settings that vary among them.
    """

    def __init__(self, ranking: Ranking) -> None:
        self._objective = ranking.objective
        rows = ranking.trials[ranking.trials["loss"] != BASELINE]
        self._tried = rows
        ended = rows["status"].isin(["completed", "pruned", "diverged"])
        self.trials = rows[ended & rows["score"].notna()]
        self.settings = [name for name in ranking.settings if self.trials[name].nunique() > 1]

    @cached_property
    def cells(self) -> list[Cell]:
        """Each pair of loss and exploration that was tried, with each integration that may join it.

        The paper's integrations join any pair. Another may refuse some, so it joins only the losses
        and explorations with which it was tried.
        """
        tried = [Cell.of(row) for row in _records(self._tried[list(CELL)].drop_duplicates())]
        pairs = dict.fromkeys((cell.loss, cell.exploration) for cell in tried)
        counts = dict.fromkeys((cell.exploration, cell.samples) for cell in tried)
        met = {(cell.integration, part) for cell in tried for part in (cell.loss, cell.exploration)}
        integrations = dict.fromkeys(cell.integration for cell in tried)
        cells = [
            Cell(loss, exploration, samples, integration)
            for (loss, exploration), (counted, samples), integration in product(
                pairs, counts, integrations
            )
            if counted == exploration
            and (
                integration in PAPER_VALUES["integration"]
                or {(integration, loss), (integration, exploration)} <= met
            )
        ]
        return sorted(cells, key=str)

    @cached_property
    def is_full_grid(self) -> bool:
        """Whether every cell ran to the end, on as many configurations as any with its settings."""
        rows = self.trials
        if (rows["status"] == "pruned").any() or rows["cell"].nunique() < len(self.cells):
            return False
        by_cell = rows.groupby("cell")
        counts = by_cell["config"].nunique()
        applying = by_cell[self.settings].count() > 0
        kinds = [str(row) for row in applying.to_numpy().tolist()]
        return bool((counts.groupby(kinds).nunique() == 1).all())

    @cached_property
    def surface(self) -> Surface | None:
        """None if the trials are too few or all alike."""
        rows = self.trials.sort_values(["cell", *self.settings, "score"], key=_as_text)
        configurations = _records(rows[[*CELL, *self.settings]])
        coordinates = Coordinates(configurations)
        if len(rows) < MIN_OBSERVATIONS or not len(coordinates.lengths):
            return None
        pruned = (rows["status"] == "pruned").tolist()
        scores = self._final_scores(rows).tolist()
        return Surface(coordinates, list(map(Observation, configurations, scores, pruned)))

    def candidates(self, redrawn: str | None = None) -> list[list[Params]]:
        """For each cell, configurations spread over the values that its settings were given.

        Args:
            redrawn: A setting whose values are dealt out in another order, the rest staying.
        """
        generator = np.random.default_rng(0)
        dealt = {}
        for name in self.settings:
            values = self.trials[name].dropna().drop_duplicates()
            values = values.sort_values(key=_as_text).tolist()
            places = np.linspace(0, len(values) - 1, _CANDIDATES).round().astype(int)
            usual, other = generator.permutation(places), generator.permutation(places)
            dealt[name] = [values[place] for place in (other if name == redrawn else usual)]
        candidates = []
        for cell in self.cells:
            own = [name for name in self.settings if self._applies(name, cell)]
            rows = range(_CANDIDATES)
            candidates.append([cell.params() | {k: dealt[k][row] for k in own} for row in rows])
        return candidates

    def _applies(self, setting: str, cell: Cell) -> bool:
        """An option belongs to values of one axis, so look for the axis that decides it."""
        owners = self._owners[setting]
        for axis, (having, lacking) in owners.items():
            if having.isdisjoint(lacking):
                return getattr(cell, axis) in having
        return all(getattr(cell, axis) in having for axis, (having, _) in owners.items())

    @cached_property
    def _owners(self) -> dict[str, dict[str, tuple[set[Any], set[Any]]]]:
        """For each setting and axis, the values of the trials that have it, and that lack it."""
        owners = {}
        for name in self.settings:
            has = self.trials[name].notna()
            owners[name] = {
                axis: (set(self.trials.loc[has, axis]), set(self.trials.loc[~has, axis]))
                for axis in ("integration", "loss", "exploration")
            }
        return owners

    def _final_scores(self, rows: pd.DataFrame) -> pd.Series:
        """A pruned trial counts by its forecast, or in a table without one by its last epoch."""
        if not set(FORECASTS) <= set(rows.columns):
            return rows["score"]
        performance, violation = (rows[name].astype(float) for name in FORECASTS)
        items = rows["items"].astype(float) if "items" in rows else None
        forecast = self._objective.score(performance, violation, rows["collapsed"], items)
        return forecast.fillna(rows["score"])


def _records(rows: pd.DataFrame) -> list[Params]:
    return [{k: v for k, v in row.items() if pd.notna(v)} for row in rows.to_dict("records")]


def _as_text(column: pd.Series) -> pd.Series:
    """A key for sorting, since a setting such as `[4, last]` mixes numbers and words."""
    return column.astype("str") if column.dtype == object else column

"""An Optuna sampler that learns across cells, from one Gaussian process of the whole space."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from tune_constraints._planning import Space
from tune_constraints._records import PAPER_K, Cell, Measured, Params, TrialRecord
from tune_constraints._spec import SweepSpec
from tune_constraints._surrogate import (
    MIN_OBSERVATIONS,
    Coordinates,
    Observation,
    Surface,
    TunedCells,
    axis_groups,
    forecasts,
)

RECORD = "record"
"""The attribute of a finished Optuna trial that holds its `TrialRecord`."""

PARAMS = "params"
"""The attribute of a running Optuna trial that holds its configuration."""

_CANDIDATES = 1600  # In all cells together, drawn afresh for each trial.
_FEWEST_IN_A_CELL = 8
_MOST_IN_A_CELL = 128
_DRAWS = 100
# At 1, some candidate among hundreds always looks best by luck, and good ones are seldom tried.
_TEMPERATURE = 0.6
_REFIT_AFTER = 1.1  # The kernel is fitted again once the observations have grown by this factor.


class GuidedSampler(optuna.samplers.BaseSampler):
    """Chooses a whole configuration before each trial, and gives Optuna its values one by one.

    For `goal: winner` it takes the best candidate of one random draw of the surface (Thompson
    sampling), so any cell that may be the best keeps getting trials. For `goal: axes` it takes the
    candidate that would tell most about the per-axis top-k means.

    Args:
        is_new: Whether a configuration has yet to be tried.
        to_study: A configuration's values, under their names in the study.
    """

    def __init__(
        self,
        spec: SweepSpec,
        space: Space,
        cells: Sequence[Cell],
        seed: int,
        is_new: Callable[[Params], bool],
        to_study: Callable[[Params], dict[str, Any]],
    ) -> None:
        self._spec, self._space, self._cells = spec, space, cells
        self._is_new, self._to_study = is_new, to_study
        self._generator = np.random.default_rng(seed)
        self._coordinates = Coordinates([params for own in self._candidates() for params in own])
        self._kernel: Any = None
        self._fitted_to = 0
        self._chosen: dict[str, Any] = {}

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}  # Which options a trial has depends on its cell.

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        trials = study.get_trials(deepcopy=False)
        finished = [each.user_attrs[RECORD] for each in trials if RECORD in each.user_attrs]
        running = [
            each.user_attrs[PARAMS]
            for each in trials
            if each.state == TrialState.RUNNING and PARAMS in each.user_attrs
        ]
        ordered = self._in_order_of_merit(self._observations(finished), running)
        self._chosen = self._to_study(next(filter(self._is_new, ordered), ordered[0]))

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._chosen[param_name]

    def _in_order_of_merit(
        self, observations: Sequence[Observation], running: Sequence[Params]
    ) -> list[Params]:
        candidates = self._candidates()
        if len(observations) < MIN_OBSERVATIONS or not len(self._coordinates.lengths):
            flat = [params for own in candidates for params in own]
            return [flat[at] for at in self._generator.permutation(len(flat))]
        if len(observations) >= _REFIT_AFTER * self._fitted_to:
            self._kernel, self._fitted_to = None, len(observations)
        surface = Surface(self._coordinates, observations, self._kernel)
        self._kernel = surface.kernel
        surface.expect(running)
        tuned = TunedCells(surface, candidates, _DRAWS, self._generator)
        if self._spec.search.goal == "axes":
            merit = tuned.information(list(axis_groups(self._cells).values()), PAPER_K)
        else:
            merit = tuned.tempered_draw(_TEMPERATURE)
        return [tuned.shortlist[at] for at in np.argsort(-merit)]

    def _observations(self, records: Sequence[TrialRecord]) -> list[Observation]:
        """A failed trial counts as 0, like a diverged one, or its place would be tried for ever."""
        finals, observations = forecasts(records), []
        for record in records:
            score = 0.0
            if record.status in ("completed", "pruned") and record.history:
                last = Measured.of(record.history[-1])
                figures = finals.get(record.trial, (last.performance, last.violation))
                score = self._spec.objective.score(*figures, last.collapsed, last.items)
            keys = self._space.domains[record.cell]
            params = {key: self._space.defaults.get(key) for key in keys} | record.params
            observations.append(Observation(params, score, record.status == "pruned"))
        return observations

    def _candidates(self) -> list[list[Params]]:
        """A Latin hypercube of each cell's options."""
        count = int(np.clip(_CANDIDATES // len(self._cells), _FEWEST_IN_A_CELL, _MOST_IN_A_CELL))
        quantiles: dict[str, np.ndarray] = {}
        values: dict[Any, list[Any]] = {}
        candidates = []
        for cell in self._cells:
            domains, fixed = self._space.domains[cell], cell.params()
            for key, domain in domains.items():
                if key not in quantiles:
                    strata = self._generator.permutation(count)
                    quantiles[key] = (strata + self._generator.random(count)) / count
                if (key, domain) not in values:
                    values[key, domain] = [domain.at(each) for each in quantiles[key].tolist()]
            rows = zip(*(values[option] for option in domains.items()), strict=True)
            candidates.append([fixed | dict(zip(domains, row, strict=True)) for row in rows])
        return candidates

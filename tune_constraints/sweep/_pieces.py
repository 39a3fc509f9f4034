"""The parts of a sweep, for people who drive `ray.tune.Tuner` themselves."""

import json
import os
from contextlib import ExitStack
from typing import Any

from ray import tune

from tune_constraints._planning import Domain, Params, Plan, Space, new_manifest
from tune_constraints._ray import HALT, REPORT, TrialActor
from tune_constraints._records import Cell
from tune_constraints._running import TrialRun
from tune_constraints._search import close_sweep, continued_manifest, forget_training_states
from tune_constraints._spec import SpecSource, read_spec
from tune_constraints._store import Ledger, Manifest, SweepFolder
from tune_constraints.core import InputError, LoadContext, SweepError


class TunePieces:
    """A sweep file's Trainable, search space and ledger callback. Its data is loaded here.

    None of them starts Ray or changes the environment. The file's `search`, `scheduler` and
    `confirm` blocks are not used, apart from `search.seed`.

    Args:
        spec: A sweep file's path, a preset's name, or a dict.
        out: The sweep folder for the ledger and the completed trials' weights. Without it,
            results are only Tune's own.
        accept_changes: Continue `out` although its trials may not compare with new ones.
    """

    def __init__(
        self,
        spec: SpecSource,
        *,
        out: str | os.PathLike[str] | None = None,
        accept_changes: bool = False,
    ) -> None:
        self._plan = Plan(read_spec(spec))
        self._loaded = self._plan.load(LoadContext())
        self._flat = _FlatSpace(self._loaded.space)
        self._folder = folder = None if out is None else SweepFolder(out)
        self._changed = False
        if folder and folder.exists():
            self._manifest, accepted = continued_manifest(
                self._plan, self._loaded, folder, folder.trials(), accept_changes=accept_changes
            )
            self._changed = bool(accepted)
        else:
            self._manifest = new_manifest(self._plan, self._loaded, None)

    def trainable(self) -> type[tune.Trainable]:
        """A class Trainable whose step is an epoch. It reports `score`, to be maximised.

        It asks for `resources.cpus`, and for GPUs only if `resources.gpus` is set.
        """
        resources = self._plan.spec.resources
        trainable = tune.with_parameters(
            _StockTrialActor,
            recipe=self._plan.recipe,
            data=self._loaded.data,
            store=self._folder and self._folder.claimed_checkpoints(self._manifest, driven=False),
            space=self._flat,
        )
        return tune.with_resources(trainable, {"CPU": resources.cpus, "GPU": resources.gpus or 0})

    def search_space(self) -> dict[str, Any]:
        """A flat `param_space`: `cell`, a choice among the legal cells, and each varying option.

        A trial ignores the options that do not apply to its cell, and the ledger omits them.
        """
        return self._flat.param_space()

    def ledger_callback(self) -> tune.Callback:
        """Records the run in `out`, where `load_results`, `report` and `export` can read it."""
        if self._folder is None:
            raise InputError("a ledger needs a folder: give TunePieces an `out`")
        return _LedgerCallback(self._folder, self._manifest, self._flat, self._changed)


class _FlatSpace:
    """The conditional space without its conditions, which stock searchers cannot express."""

    def __init__(self, space: Space) -> None:
        self._domains = space.domains
        self._names: dict[tuple[str, Domain], str] = {}
        for domains in space.domains.values():
            for key, domain in domains.items():
                if not domain.is_fixed and (key, domain) not in self._names:
                    earlier = sum(other == key for other, _ in self._names)
                    self._names[key, domain] = f"{key}@{earlier + 1}" if earlier else key

    def param_space(self) -> dict[str, Any]:
        makers = {
            "choice": lambda *values: tune.choice(list(values)),
            "log": tune.loguniform,
            "uniform": tune.uniform,
            "int": lambda low, high: tune.randint(low, high + 1),
        }
        options = {name: makers[d.kind](*d.values) for (_, d), name in self._names.items()}
        return {"cell": tune.choice([str(cell) for cell in self._domains]), **options}

    def params(self, config: dict[str, Any]) -> Params:
        cells: dict[Any, Cell] = {str(cell): cell for cell in self._domains}
        if config.get("cell") not in cells:
            raise InputError(f"config['cell'] must be one of {list(cells)}, found {config!r:.200}")
        cell = cells[config["cell"]]
        params = cell.params()
        for key, domain in self._domains[cell].items():
            value = domain.values[0] if domain.is_fixed else config[self._names[key, domain]]
            params[key] = value.item() if hasattr(value, "item") else value
        return params


class _StockTrialActor(TrialActor):
    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._space: _FlatSpace = shared["space"]
        super().setup(config, **shared)

    def _new_run(self, config: dict[str, Any]) -> TrialRun:
        return TrialRun(
            *(self._recipe, self._data, self._space.params(config), self._recipe.spec.search.seed),
            store=self._store,
            resumable=False,
            device=self._device,
        )


class _LedgerCallback(tune.Callback):
    def __init__(
        self, folder: SweepFolder, manifest: Manifest, space: _FlatSpace, changed: bool = False
    ) -> None:
        self._folder, self._manifest, self._space = folder, manifest, space
        self._changed = changed
        self._open = ExitStack()
        self._ids: dict[str, str] = {}
        self._ledger: Ledger

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self._folder, self._manifest, self._space, self._changed)

    def setup(self, *arguments: Any, **info: Any) -> None:
        self._ledger = self._open.enter_context(self._folder.drive())
        if self._folder.exists() and not self._manifest.continues(self._folder.manifest()):
            self._open.close()
            raise InputError(f"another sweep has begun in {self._folder.path} in the meantime")
        if self._changed:
            forget_training_states(self._ledger, self._folder.checkpoints(self._manifest))
        self._folder.write_manifest(self._manifest)
        self._ledger.provenance = len(self._manifest.earlier)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.trial_id not in self._ids:
            params, seed = self._space.params(trial.config), self._manifest.spec["search"]["seed"]
            self._ids[trial.trial_id] = self._ledger.start(params, seed, "search").trial

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if HALT in result:
            raise SweepError(result[HALT])
        self._ledger.report(self._ids[trial.trial_id], **json.loads(result[REPORT]))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial, status="pruned")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.on_trial_start(iteration, trials, trial)
        cause = trial.get_error()
        self._end(trial, status="failed", error=type(cause).__name__, traceback=str(cause))

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        with self._open:
            if all(record.finished for record in self._ledger.trials.values()):
                store = self._folder.checkpoints(self._manifest)
                close_sweep(self._folder, self._ledger, store, len(self._ledger.trials))

    def _end(self, trial: Any, **fields: str) -> None:
        ours = self._ids.get(trial.trial_id)
        if ours and not self._ledger.trials[ours].finished:
            self._ledger.report(ours, **fields)

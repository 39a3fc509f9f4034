"""The parts of a sweep, for people who drive `ray.tune.Tuner` themselves."""

import os
from typing import Any

from ray import tune

from tune_constraints._files import refuse_as_sweep_folder
from tune_constraints._planning import Plan
from tune_constraints._ray import FlatSpace, LedgerCallback, stock_trainable
from tune_constraints._search import Permissions, continuation
from tune_constraints._spec import SpecSource, read_spec
from tune_constraints._store import SweepFolder
from tune_constraints.core import InputError, LoadContext
from tune_constraints.sweep._objects import without_objects


class TunePieces:
    """A sweep file's Trainable, search space and ledger callback. Its data is loaded here.

    None of them starts Ray or changes the environment. The file's `search`, `scheduler` and
    `confirm` blocks are not used, apart from `search.seed`.

    Args:
        spec: A sweep file's path, a preset's name, or a dict as `run_sweep` takes it.
        out: The sweep folder for the ledger and the completed trials' weights. Without it,
            results are only Tune's own.
        accept_changes: Continue `out` after a change, as `--accept-changes` does.
    """

    def __init__(
        self,
        spec: SpecSource,
        *,
        out: str | os.PathLike[str] | None = None,
        accept_changes: bool = False,
    ) -> None:
        file = read_spec(without_objects(spec))
        if file.values:
            raise InputError(
                "TunePieces makes one search, and `ablate` asks for one in each condition. Use "
                "run_sweep, or remove `ablate` and make TunePieces for each condition."
            )
        self._plan = Plan(file)
        self._loaded = self._plan.load(LoadContext())
        self._flat = FlatSpace(self._loaded.space)
        self._folder = folder = None if out is None else SweepFolder(out)
        if folder:
            refuse_as_sweep_folder(folder.path)
            allowed = Permissions(accept_changes=accept_changes)
            chosen = continuation(self._plan, self._loaded, folder, LoadContext(), allowed)
            self._manifest = chosen.manifest

    def trainable(self) -> type[tune.Trainable]:
        """A class Trainable whose step is an epoch. It reports `score`, to be maximised.

        It asks for `resources.cpus`, and for GPUs only if `resources.gpus` is set.
        """
        store = None
        if self._folder is not None:
            store = self._folder.claimed_checkpoints(self._manifest, driven=False)
        return stock_trainable(self._plan.recipe, self._loaded.data, self._flat, store)

    def search_space(self) -> dict[str, Any]:
        """A flat `param_space`: `cell`, a choice among the legal cells, and each varying option.

        A trial ignores the options that do not apply to its cell, and the ledger omits them.
        """
        return self._flat.param_space()

    def ledger_callback(self) -> tune.Callback:
        """Records the run in `out`, where `load_results`, `report` and `export` can read it."""
        if self._folder is None:
            raise InputError("a ledger needs a folder: give TunePieces an `out`")
        texts = self._loaded.data.held_out_texts()
        return LedgerCallback(self._folder, self._manifest, self._flat, texts)

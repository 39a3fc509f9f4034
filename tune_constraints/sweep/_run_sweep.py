"""`run_sweep`: the command line's `run`, from Python."""

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from tune_constraints._files import refuse_as_sweep_folder
from tune_constraints._planning import plan_conditions
from tune_constraints._ray import drive
from tune_constraints._search import sweep_folder
from tune_constraints._spec import SpecSource, read_spec
from tune_constraints.analysis import load_results
from tune_constraints.sweep._objects import without_objects


def run_sweep(
    spec: SpecSource,
    *,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
    retry_failed: bool = False,
    accept_changes: bool = False,
    rescore: bool = False,
) -> pd.DataFrame:
    """Run a sweep, or resume the one in `out`, and return its results, one row per trial.

    Args:
        spec: A sweep file's path, a preset's name, or a dict of the same keys. A dict may hold a
            class in place of its name, also one that a notebook defines, and a DataFrame or a
            `datasets.Dataset` in place of a file.
        out: The sweep's folder; by default `sweeps/` and the sweep's name.
        address: A Ray cluster's address; by default `RAY_ADDRESS`. If Ray is already initialised
            it is used as it is. With neither, a private Ray runs on loopback for this call.
        callbacks: Ray Tune callbacks, such as its MLflow and Weights & Biases loggers.
        retry_failed: Run the folder's failed trials again.
        accept_changes: Continue the folder after a change. Unless that leaves training and
            measuring as they were, the search begins again, and old trials are ranked apart.
        rescore: First measure the folder's completed trials again, after a metric was mended.

    Raises:
        InputError: For bad input, before any trial.
        SweepError: If the sweep had to stop, as on a full disk. Calling again resumes it.
    """
    plans = plan_conditions(read_spec(without_objects(spec)))
    folder = sweep_folder(plans[0], out)
    refuse_as_sweep_folder(folder.path)
    drive(
        plans,
        folder,
        address=address,
        callbacks=callbacks,
        retry_failed=retry_failed,
        accept_changes=accept_changes,
        rescore=rescore,
    )
    return load_results(folder.path)

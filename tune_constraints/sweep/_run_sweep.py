"""`run_sweep`: the command line's `run`, from Python, where a sweep may hold objects."""

import hashlib
import json
import logging
import os
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet

from tune_constraints.algorithms import AxisValue
from tune_constraints.analysis import load_results
from tune_constraints.core import InputError, LoadContext, Settings
from tune_constraints.core._cache import cache_folder, cache_table, recording_columns
from tune_constraints.core._files import scratch_folder
from tune_constraints.core._output_paths import refuse_as_sweep_folder
from tune_constraints.core._spec import in_condition
from tune_constraints.core._spec_file import SpecSource, read_spec
from tune_constraints.data import Source
from tune_constraints.devices._seeding import keeping_generators
from tune_constraints.sweep._opening import sweep_folder
from tune_constraints.sweep._ray._driver import drive
from tune_constraints.trial._plan import plan_conditions
from tune_constraints.trial.user_code._loading import user_errors


def without_objects(spec: SpecSource) -> SpecSource:
    """The sweep with a name in place of each class or function, and a file for each table.

    The files are in the cache, where later commands on the sweep find them too. They have only the
    columns that the task reads, which is found by trying it on whole copies in a scratch folder.
    """
    if not isinstance(spec, Mapping):
        return spec
    copies: list[str] = []
    with scratch_folder() as scratch:

        def copy(table: Any, key: str) -> str:
            content = _parquet(table, key)
            path = Path(
                scratch.resolve(), hashlib.sha256(content).hexdigest()[:16], _file_name(key)
            )
            with _storing(key, str(scratch.parent), "TMPDIR"):
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            copies.append(str(path))
            return str(path)

        with_copies = _replace_objects(spec, "", copy)
        if not copies:
            return with_copies
        read = _columns_read(with_copies, copies)

    def store(table: Any, key: str) -> str:
        columns = read.get(copies.pop(0))
        if columns is not None and not columns:  # Every condition of `ablate` replaces it.
            return _file_name(key)
        if columns:
            table = _with_columns(table, columns)
        with _storing(key, str(cache_folder()), "TUNE_CONSTRAINTS_CACHE"):
            return str(cache_table(_file_name(key), _parquet(table, key)))

    return _replace_objects(spec, "", store)


def _replace_objects(value: Any, key: str, store: Callable[[Any, str], str]) -> Any:
    if isinstance(value, Mapping):
        return {k: _replace_objects(v, f"{key}.{k}".lstrip("."), store) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_objects(inner, key, store) for inner in value]
    if callable(value) and hasattr(value, "__qualname__"):  # A class or a function.
        return _reference(value, key)
    is_data_set = "datasets" in sys.modules and isinstance(value, sys.modules["datasets"].Dataset)
    return store(value, key) if is_data_set or isinstance(value, pd.DataFrame) else value


@keeping_generators()
def _columns_read(spec: Mapping[str, Any], paths: Collection[str]) -> dict[str, set[str]]:
    """What our readers take from each file, in any condition. One that a task opens is absent."""
    logger = logging.getLogger("tune_constraints")
    level = logger.level
    logger.setLevel(logging.ERROR)  # The sweep reads the data again, and gives the same notes.
    try:
        plans = plan_conditions(read_spec(spec))
        with recording_columns() as read:
            for plan in plans:
                if any(source.path in paths for source in _sources(plan.task.options)):
                    with (
                        in_condition(plan.file.values),
                        user_errors(f"the task {plan.label} failed"),
                    ):
                        plan.task.load(LoadContext(encodes=False))
    finally:
        logger.setLevel(level)
    named = "".join(json.dumps(plan.spec.task) for plan in plans)
    return read | {path: set() for path in paths if json.dumps(path)[1:-1] not in named}


def _sources(value: Any) -> Iterator[Source]:
    if isinstance(value, Source):
        yield value
    elif isinstance(value, Settings):
        yield from _sources(vars(value))
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _sources(inner)


def _reference(value: Any, key: str) -> str:
    module, name = sys.modules.get(value.__module__), value.__qualname__
    if not name.isidentifier():
        raise InputError(
            f"{key}: workers cannot find {name}. Define it at the top level of a cell or a file, "
            "and not inside a function or a class."
        )
    if getattr(module, name, None) is not value:
        raise InputError(f"{key}: {name} has been defined again; give the sweep the new one")
    is_ours = value.__module__.startswith("tune_constraints.")
    if is_ours and isinstance(value, type) and issubclass(value, AxisValue):
        return value.name
    file = getattr(module, "__file__", None)
    if value.__module__ == "__main__" or file is None or _is_importable(Path(file)):
        return f"{value.__module__}:{name}"
    return f"{file}:{name}"


def _is_importable(file: Path) -> bool:
    """Whether the module is part of a package or installed, and not a file of the user's own."""
    in_package = file.with_name("__init__.py").is_file()
    return in_package or file.is_relative_to(sysconfig.get_path("purelib"))


def _frame_to_arrow(frame: pd.DataFrame, key: str) -> pyarrow.Table:
    try:
        return pyarrow.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(
            f"{key}: the DataFrame cannot be stored: {'; '.join(map(str, error.args))}. Give each "
            "column its own name and one type, or leave out those that the task does not read."
        ) from None


def _dataset_to_arrow(dataset: Any, key: str) -> pyarrow.Table:
    if dataset.format["type"] == "custom":
        raise InputError(
            f"{key}: the data set has a transform, which cannot be stored. Apply it with `map`, or "
            "return the data set from the `load` of a task of your own."
        )
    # The schema of the features holds the names of the labels.
    table = dataset.with_format("arrow")[:]
    return table.replace_schema_metadata(dataset.features.arrow_schema.metadata)


def _with_columns(table: Any, columns: Collection[str]) -> Any:
    if isinstance(table, pd.DataFrame):
        return table.loc[:, [str(name).strip() in columns for name in table.columns]]
    return table.select_columns([name for name in table.column_names if name.strip() in columns])


def _parquet(table: Any, key: str) -> bytes:
    convert = _frame_to_arrow if isinstance(table, pd.DataFrame) else _dataset_to_arrow
    sink = pyarrow.BufferOutputStream()
    try:
        pyarrow.parquet.write_table(convert(table, key), sink)
    except pyarrow.ArrowException as error:
        raise InputError(f"{key}: the table cannot be stored: {error}") from None
    return sink.getvalue().to_pybytes()


def _file_name(key: str) -> str:
    return f"{key.rpartition('.')[2]}.parquet"


@contextmanager
def _storing(key: str, folder: str, variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{key}: the table cannot be stored in {folder}: {error}. {variable} names another "
            "folder."
        ) from None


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

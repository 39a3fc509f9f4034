"""Tables that come through the `datasets` library: the hub, and `save_to_disk` folders."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tune_constraints._files import Table, find_column, require_columns
from tune_constraints._wording import unknown
from tune_constraints.core import InputError
from tune_constraints.data._source import Source, describe


def is_saved_dataset(path: str) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return any((Path(path) / name).is_file() for name in ("state.json", "dataset_dict.json"))


def read_dataset(source: Source, wanted: Sequence[Collection[str]], keep: Collection[str]) -> Table:
    """Load a split, with the `wanted` and `keep` columns and their `ClassLabel` names."""
    dataset = _load(source)
    columns = dataset.column_names
    require_columns(describe(source), columns, wanted)
    names = [name for accepted in (*wanted, keep) for name in accepted]
    kept = [column for column in columns if find_column([column], names)]
    rows = dataset.select_columns(kept).with_format("arrow")[:].to_pylist()
    label_names = {c: found for c in kept if (found := _class_names(dataset.features[c]))}
    return Table(describe(source), columns, rows, range(1, len(rows) + 1), "row", label_names)


def _load(source: Source) -> Any:
    import datasets

    name = source.path or source.hub or ""
    bars_were_off = datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        if is_saved_dataset(name):
            loaded = datasets.load_from_disk(name)
        else:
            loaded = datasets.load_dataset(
                name, source.config, split=source.split, revision=source.revision
            )
    except Exception as error:  # The library has no common base for its failures.
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise InputError(
            f"cannot load the data set {describe(source)}: {cause} (Check `hub`, `config` and "
            "`split`, the network, and HF_TOKEN if it is private; or give a file as `path`.)"
        ) from error
    finally:
        if not bars_were_off:
            datasets.enable_progress_bars()
    if not isinstance(loaded, datasets.DatasetDict):
        return loaded
    if source.split is None:
        raise InputError(f"{name}: set `split` to one of {', '.join(loaded)}")
    if source.split not in loaded:
        raise InputError(f"{name}: {unknown('split', source.split, loaded)}")
    return loaded[source.split]


def _class_names(feature: Any) -> list[str] | None:
    return getattr(getattr(feature, "feature", feature), "names", None)

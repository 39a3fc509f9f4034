"""Tables that come through the `datasets` library: the hub, and `save_to_disk` folders."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown
from tune_constraints.data._source import Source, describe
from tune_constraints.data.tables._table import Table, find_column, require_columns


def is_saved_dataset(path: str) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return any((Path(path) / name).is_file() for name in ("state.json", "dataset_dict.json"))


def read_dataset(source: Source, wanted: Sequence[Collection[str]], keep: Collection[str]) -> Table:
    """Load a split, with the `wanted` and `keep` columns and their `ClassLabel` names."""
    dataset = _load(source)
    columns = dataset.column_names
    require_columns(describe(source), columns, wanted)
    names = [name for accepted in (*wanted, keep) for name in accepted]
    kept_columns = [column for column in columns if find_column([column], names)]
    rows = dataset.select_columns(kept_columns).with_format("arrow")[:].to_pylist()
    label_names = {
        c: class_names for c in kept_columns if (class_names := _class_names(dataset.features[c]))
    }
    return Table(describe(source), columns, rows, range(1, len(rows) + 1), "row", label_names)


def _load(source: Source) -> Any:
    import datasets

    name = source.path or source.hub or ""
    bars_were_off = datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        if is_saved_dataset(name):
            loaded = datasets.load_from_disk(name)
        elif source.revision is not None:
            loaded = _load_revision(name, source.config, source.split, source.revision)
        else:
            loaded = datasets.load_dataset(name, source.config, split=source.split)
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


def _load_revision(name: str, config: str | None, split: str | None, revision: str) -> Any:
    """Like `load_dataset`, which offline takes its newest copy whatever the revision."""
    import datasets
    from datasets.packaged_modules.cache.cache import Cache

    builder = datasets.load_dataset_builder(name, config, revision=revision)
    if isinstance(builder, Cache):
        commit = _known_commit(name, revision)
        if commit is None or not Path(builder.cache_dir).with_name(commit).is_dir():
            raise FileNotFoundError(
                f"the hub cannot be reached, and the local cache lacks the revision {revision!r}"
            )
        builder = Cache(
            repo_id=name,
            dataset_name=builder.dataset_name,
            config_name=builder.config.name,
            version=str(builder.config.version),
            hash=commit,
        )
    builder.download_and_prepare()
    return builder.as_dataset(split=split)


def _known_commit(name: str, revision: str) -> str | None:
    """The commit that a branch or tag meant when it was last downloaded, if it ever was."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionResolutionError

    try:
        return (
            HfApi()
            .resolve_revision(name, repo_type="dataset", revision=revision, local_files_only=True)
            .resolved
        )
    except RevisionResolutionError:
        return None


def _class_names(feature: Any) -> list[str] | None:
    return getattr(getattr(feature, "feature", feature), "names", None)

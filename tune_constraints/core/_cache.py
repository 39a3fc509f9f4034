"""The folder for what is kept between sweeps, with entries to list and to prune."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tune_constraints.core._files import is_being_written, remove_partials, write_atomically

PRIVATE_FILE = 0o600

_ABOUT = "about.json"
_FEATURES_FOLDER_NAME = re.compile(r"[0-9a-f]{32}")
_TABLE_FOLDER_NAME = re.compile(r"[0-9a-f]{16}")
_FEATURES_FILE_NAME = re.compile(rf"([0-9a-f]{{32}}\.npz|{re.escape(_ABOUT)})(\.\w+\.partial)?")
_TABLE_FILE_NAME = re.compile(r".*\.parquet(\.\w+\.partial)?")
_COLUMNS_SHOWN = 8

_recordings: list[dict[str, set[str]]] = []


def cache_folder() -> Path:
    """Where features and tables are kept between sweeps."""
    if chosen := os.environ.get("TUNE_CONSTRAINTS_CACHE"):
        return Path(chosen).expanduser()
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "tune-constraints"


def make_private_folder(folder: Path) -> None:
    """Make a folder in the cache for its owner alone, as are those between it and the cache."""
    path = cache_folder().absolute()
    path.mkdir(parents=True, exist_ok=True)
    for name in folder.absolute().relative_to(path).parts:
        path /= name
        path.mkdir(mode=0o700, exist_ok=True)
        with suppress(OSError):  # It is another user's, or the file system has no permissions.
            path.chmod(path.stat().st_mode & 0o700)


@dataclass(frozen=True)
class CacheEntry:
    """A table from Python, or one model's features under one layer, pooling and length limit.

    Attributes:
        kind: "features" or "tables".
        model: As a sweep file named it. It is empty for a table, or if no run has noted it.
        options: The encoder's, or a table's names and columns.
        size: In bytes.
        last_used: In seconds since 1970.
    """

    folder: Path
    kind: str
    model: str
    options: str
    size: int
    last_used: float

    def delete(self) -> None:
        """Features are encoded again, and `run_sweep` stores its tables again."""
        for path in _files_of(self.folder):
            if not is_being_written(path):
                path.unlink(missing_ok=True)
        for folder in (*self.folder.glob("*/"), self.folder):
            with suppress(OSError):  # It holds something else.
                folder.rmdir()


def features_folder() -> Path:
    return cache_folder() / "features"


def use_cache_entry(identity: str, model: str, options: str) -> Path:
    """The folder for an encoder's features, with a note of what they are and of this use."""
    folder = features_folder() / identity[:32]
    with suppress(OSError):  # A cache that cannot be written can still be read.
        make_private_folder(folder)
        about = json.dumps({"model": model, "options": options}).encode()
        write_atomically(folder / _ABOUT, about, mode=PRIVATE_FILE)
        for kind in folder.glob("*/"):
            remove_partials(kind)
    return folder


def cache_table(name: str, content: bytes) -> Path:
    """Keep a Parquet file, in a folder that is named after its content."""
    folder = _tables_folder() / hashlib.sha256(content).hexdigest()[:16]
    make_private_folder(folder)
    write_atomically(folder / name, content, mode=PRIVATE_FILE)
    return folder / name


def note_columns(path: str, columns: Iterable[str]) -> None:
    """Record that a task read these columns of a table. A cached table is marked as used."""
    for recording in _recordings:
        recording.setdefault(path, set()).update(columns)
    if Path(path).is_relative_to(_tables_folder().resolve()):
        with suppress(OSError):
            os.utime(path)


@contextmanager
def recording_columns() -> Iterator[dict[str, set[str]]]:
    """Yield a dict that collects the columns that are read, by the path of their table."""
    _recordings.append({})
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def cache_entries() -> list[CacheEntry]:
    """What the cache holds, the most recently used first."""
    entries = []
    for parent, name, about in (
        (features_folder(), _FEATURES_FOLDER_NAME, _about_features),
        (_tables_folder(), _TABLE_FOLDER_NAME, _about_table),
    ):
        for folder in parent.glob("*/"):
            if name.fullmatch(folder.name) and (files := _sizes_and_times(folder)):
                size = sum(file.st_size for file in files)
                last_used = max(file.st_mtime for file in files)
                entries.append(CacheEntry(folder, parent.name, *about(folder), size, last_used))
    return sorted(entries, key=lambda entry: -entry.last_used)


def _tables_folder() -> Path:
    return cache_folder().absolute() / "tables"


def _files_of(folder: Path) -> list[Path]:
    pattern = _TABLE_FILE_NAME if _TABLE_FOLDER_NAME.fullmatch(folder.name) else _FEATURES_FILE_NAME
    return [
        path for path in (*folder.glob("*"), *folder.glob("*/*")) if pattern.fullmatch(path.name)
    ]


def _sizes_and_times(folder: Path) -> list[os.stat_result]:
    stats = []
    for path in _files_of(folder):
        with suppress(FileNotFoundError):  # Another process is writing or pruning.
            stats.append(path.stat())
    return stats


def _about_table(folder: Path) -> tuple[str, str]:
    import pyarrow.parquet

    paths = sorted(folder.glob("*.parquet"))  # They have the same content.
    columns = []
    with suppress(OSError, ValueError, IndexError):
        columns = pyarrow.parquet.read_schema(paths[0]).names
    shown = ", ".join(columns[:_COLUMNS_SHOWN]) + (", ..." if columns[_COLUMNS_SHOWN:] else "")
    return "", f"{' and '.join(path.stem for path in paths)}: {shown}"


def _about_features(folder: Path) -> tuple[str, str]:
    try:
        about = json.loads((folder / _ABOUT).read_bytes())
        return str(about["model"]), str(about["options"])
    except (OSError, ValueError, LookupError, TypeError):
        return "", ""

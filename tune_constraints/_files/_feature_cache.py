"""The feature cache as its user sees it: a folder for each encoder, to list and to delete."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tune_constraints._files._atomic import is_being_written, remove_partials, write_atomically
from tune_constraints._files._cache_folder import cache_folder

_ABOUT = "about.json"
_ENTRY = re.compile(r"[0-9a-f]{32}")
_OURS = re.compile(rf"([0-9a-f]{{32}}\.npz|{re.escape(_ABOUT)})(\.\w+\.partial)?")


@dataclass(frozen=True)
class CacheEntry:
    """The features of one model with one choice of layer, pooling and length limit.

    Attributes:
        model: As a sweep file named it. It and `options` are empty if no run has noted them.
        size: In bytes.
        last_used: In seconds since 1970.
    """

    folder: Path
    model: str
    options: str
    size: int
    last_used: float

    def delete(self) -> None:
        """A run that is using these features loses only the time to encode them again."""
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
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / _ABOUT, json.dumps({"model": model, "options": options}).encode())
        for kind in folder.glob("*/"):
            remove_partials(kind)
    return folder


def cache_entries() -> list[CacheEntry]:
    """What the cache holds, the most recently used first."""
    entries = []
    for folder in features_folder().glob("*/"):
        if _ENTRY.fullmatch(folder.name) and (files := _sizes_and_times(folder)):
            size = sum(file.st_size for file in files)
            last_used = max(file.st_mtime for file in files)
            entries.append(CacheEntry(folder, *_about(folder), size, last_used))
    return sorted(entries, key=lambda entry: -entry.last_used)


def _files_of(folder: Path) -> list[Path]:
    paths = (*folder.glob("*"), *folder.glob("*/*"))
    return [path for path in paths if _OURS.fullmatch(path.name)]


def _sizes_and_times(folder: Path) -> list[os.stat_result]:
    found = []
    for path in _files_of(folder):
        with suppress(FileNotFoundError):  # Another process is writing or pruning.
            found.append(path.stat())
    return found


def _about(folder: Path) -> tuple[str, str]:
    try:
        about = json.loads((folder / _ABOUT).read_bytes())
        return str(about["model"]), str(about["options"])
    except (OSError, ValueError, LookupError, TypeError):
        return "", ""

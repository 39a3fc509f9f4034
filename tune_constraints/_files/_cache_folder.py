"""The folder for what is kept between sweeps."""

import os
import sys
from contextlib import suppress
from pathlib import Path

PRIVATE_FILE = 0o600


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

"""The folder for what is kept between sweeps."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """Where features are kept between sweeps."""
    if chosen := os.environ.get("TUNE_CONSTRAINTS_CACHE"):
        return Path(chosen).expanduser()
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "tune-constraints"

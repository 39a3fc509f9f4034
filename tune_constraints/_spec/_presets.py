"""The sweep files that ship with the package."""

from pathlib import Path

from tune_constraints._wording import unknown
from tune_constraints.core import InputError

_PACKAGE = Path(__file__).parents[1]


def presets() -> dict[str, Path]:
    """Each preset's file by name: in an installed wheel, or beside the package in a checkout."""
    folder = _PACKAGE / "_preset_files"
    if not folder.is_dir():
        folder = _PACKAGE.parent / "search_spaces"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def preset(name: str) -> Path:
    """The file of the preset with this name."""
    if name not in presets():
        raise InputError(unknown("preset", name, presets()))
    return presets()[name]

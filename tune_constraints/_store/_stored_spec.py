"""A sweep's folder in the place of its sweep file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tune_constraints._spec import SpecFile, presets, read_spec
from tune_constraints._store._folder import SweepFolder
from tune_constraints.core import InputError


def read_spec_or_folder(source: str, settings: Sequence[str] = ()) -> SpecFile:
    """As `read_spec`. A sweep's folder stands for the settings and code that it last ran with."""
    folder = SweepFolder(source)
    if source in presets() or not folder.exists():
        return read_spec(source, settings)
    if ablation := folder.ablation():
        if folder.setup:
            raise InputError(
                f"{source}: an ablation keeps only the sweep file that it last ran with"
            )
        file = read_spec(ablation.spec, settings, Path(ablation.base))
        conditions = [own for own in map(folder.of, ablation.conditions) if own.exists()]
        origins = {k: v for own in conditions for k, v in own.last_manifest().origins.items()}
        return replace(file, name=ablation.name, code=ablation.code, origins=origins)
    manifest = folder.manifest() if folder.setup else folder.last_manifest()
    file = read_spec(manifest.spec, settings)
    return replace(file, name=manifest.name, code=manifest.code, origins=manifest.origins)

"""The sweep file: its blocks, YAML, `--set` and presets."""

from tune_constraints._spec._blocks import Confirm, Resources, SweepSpec
from tune_constraints._spec._file import SpecFile, SpecSource, read_spec, task_label
from tune_constraints._spec._presets import preset, presets

__all__ = [
    "Confirm",
    "Resources",
    "SpecFile",
    "SpecSource",
    "SweepSpec",
    "preset",
    "presets",
    "read_spec",
    "task_label",
]

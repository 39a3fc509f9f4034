"""The sweep file: its blocks, YAML, `--set` and presets."""

from tune_constraints._spec._ablate import (
    condition_label,
    in_condition,
    overlaps,
    value_at,
    value_text,
)
from tune_constraints._spec._blocks import Confirm, Duration, Resources, SweepSpec
from tune_constraints._spec._file import SpecFile, SpecSource, read_spec, task_label
from tune_constraints._spec._presets import preset, presets
from tune_constraints._spec._yaml import parse_yaml

__all__ = [
    "Confirm",
    "Duration",
    "Resources",
    "SpecFile",
    "SpecSource",
    "SweepSpec",
    "condition_label",
    "in_condition",
    "overlaps",
    "parse_yaml",
    "preset",
    "presets",
    "read_spec",
    "task_label",
    "value_at",
    "value_text",
]

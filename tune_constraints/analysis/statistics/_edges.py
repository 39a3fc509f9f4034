"""The note that a best value lies at the edge of its range, with the command that widens it."""

import copy
import json
import math
import shlex
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from tune_constraints._presentation import one_line
from tune_constraints._records import Cell, Params
from tune_constraints._store import Manifest
from tune_constraints.analysis.statistics._choice import Choice, row_of
from tune_constraints.analysis.statistics._ranking import Ranking
from tune_constraints.analysis.statistics._unconfirmed import Folders

_EDGE = 0.05
"""The share of a range, on its own scale, that counts as the edge at each end."""

_MORE_TRIALS = 1.5
"""A finished search needs more trials to try the wider range: half as many again."""

_KINDS = ("log", "uniform", "int")
_UNBOUNDED = (
    "weight",
    "group_weights",
    "dual_lr",
    "damping",
    "lr",
    "warmup_lr",
    "weight_decay",
    "clip_norm",
)
"""Options known to go above 1. Another one whose range ends by 1 may be a share, like dropout."""

_LEAST_INTEGER = {"hidden": 2, "warmup_epochs": 0}


class _Range(NamedTuple):
    """A range of `space`. `path` is the keys that lead to it, as the sweep file spells them."""

    path: tuple[str, ...]
    kind: str
    low: float
    high: float

    def place(self, value: float) -> float:
        """Where the value lies, from 0 at the low end to 1 at the high."""
        if self.kind == "log":
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def edge_note(ranking: Ranking, choices: Sequence[Choice], folders: Folders) -> str | None:
    """Names the choices' settings that lie at an edge. A second line has the command.

    The ranges are those of the first choice's sweep.
    """
    folder = folders.get(row_of(ranking, choices[0])["sweep"])
    if folder is None:
        return None
    manifest = folder.manifest()
    space = copy.deepcopy(manifest.spec.get("space", {}))
    found: dict[tuple[str, ...], str] = {}
    for choice in choices:
        for key, searched in _ranges(manifest.spec.get("space", {}), choice.params).items():
            value = choice.params.get(key)
            if not isinstance(value, int | float):
                continue
            if searched.path in found or ranking.trials[key].nunique() < 2:
                continue
            if ends := _widened(key, searched, value, manifest):
                reduce(getitem, searched.path, space)[searched.kind] = ends
                found[searched.path] = f"{key} {value:.4g} in {searched.low:g} to {searched.high:g}"
    if not found:
        return None
    text = one_line(f"A best value lies at the edge of its range: {'; '.join(found.values())}.")
    words = folder.command()
    for path in dict.fromkeys(map(_settable, found)):
        text_of_value = json.dumps(reduce(getitem, path, space), ensure_ascii=False)
        words += ["--set", f"{'.'.join(['space', *path])}={text_of_value}"]
    search = manifest.spec["search"]
    if search["algorithm"] != "grid":
        trials = math.ceil(_MORE_TRIALS * max(search["trials"], manifest.planned))
        words += ["--set", f"search.trials={trials}"]
    return f"{text} A better one may lie beyond. To search there, run:\n{shlex.join(words)}"


def _ranges(space: dict[str, Any], params: Params) -> dict[str, _Range]:
    """The ranges that apply in the configuration's cell, under the names of their columns."""
    cell = Cell.of(params)
    blocks: list[tuple[tuple[str, ...], dict[str, Any]]] = [((), space)]
    for value, block in space.get("when", {}).items():
        if value in (*cell.values().values(), cell.exploration):
            blocks.append((("when", value), block))
    given = {}
    for start, block in blocks:
        for path, domain in _entries(block, ()):
            name = "weight" if path == ("lambda",) else ".".join(path)
            given[name] = (*start, *path), domain
    return {
        name: _Range(path, kind, *ends)
        for name, (path, domain) in given.items()
        if isinstance(domain, dict)
        for kind, ends in domain.items()
    }


def _entries(block: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each option's keys, and its range or choices. Only `group_weights` nests."""
    for key, value in block.items():
        here = (*path, key)
        if here == ("when",):
            continue
        # Directly under `group_weights`, a key such as `log` is a group's name and not a range.
        if isinstance(value, dict) and (
            here == ("group_weights",) or value.keys().isdisjoint(_KINDS)
        ):
            yield from _entries(value, here)
        else:
            yield here, value


def _widened(key: str, searched: _Range, value: float, manifest: Manifest) -> list[float] | None:
    """The ends of a wider range, if `value` is at an edge that can be moved."""
    low, high = searched.low, searched.high
    if low == high or not low <= value <= high:
        return None
    if searched.place(value) <= _EDGE:
        low = _lower(key, searched)
    elif searched.place(value) >= 1 - _EDGE:
        high = _higher(key, searched, manifest.spec["train"]["epochs"])
    if low >= searched.low and high <= searched.high:
        return None
    if searched.kind == "int":
        return [low, high]
    return [float(f"{end:.12g}") for end in (low, high)]  # Without floating point's noise.


def _lower(key: str, searched: _Range) -> float:
    low, width = searched.low, searched.high - searched.low
    if searched.kind == "log":
        return low / 10
    if low < 0:
        return low - width
    if searched.kind == "int":
        return max(low - width, _LEAST_INTEGER.get(key, 1))
    if low <= _EDGE * width:  # The range all but reaches 0.
        return low
    return max(low - width, low / 10)


def _higher(key: str, searched: _Range, epochs: int) -> float:
    high = searched.high
    if high == 0:
        return high
    wider = high * 10 if searched.kind == "log" else 2 * high - searched.low
    if key == "warmup_epochs":
        return min(wider, epochs - 1)
    if searched.kind != "int" and high <= 1 and key.partition(".")[0] not in _UNBOUNDED:
        return min(wider, (high + 1) / 2)
    return wider


def _settable(path: tuple[str, ...]) -> tuple[str, ...]:
    """As much of the path as `--set` can spell. It then sets the whole block at that key."""
    for depth, key in enumerate(path):
        if "." in key or "=" in key or key in _KINDS or key != key.strip():
            return path[:depth]
    return path

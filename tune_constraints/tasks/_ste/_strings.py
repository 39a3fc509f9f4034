"""STE's strings: generating them, reading them and turning them into arrays."""

import json
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from tune_constraints._files import numbered_lines, open_text
from tune_constraints.constraints import PADDING
from tune_constraints.core import InputError

ALPHABET = "abz"
B, END = ALPHABET.index("b"), len(ALPHABET)
SHORTEST, LONGEST_SHORT, LONGEST = 3, 6, 8
MAX_INPUT_UNITS = 1000

_SPLITS = ("validation", "test", "unlabelled", "train")


def translate(source: str) -> str:
    return "".join("za" if letter == "a" else "bbb" for letter in source[::2])


def generate(split: str, size: int, seed: int) -> list[str]:
    """Sources with a uniformly drawn number of units: 3 to 6 for training, otherwise 3 to 8.

    Validation, test and the unlabelled set each have their own third of the long strings.
    """
    part = _SPLITS.index(split)
    pools = []
    for units in range(SHORTEST, (LONGEST_SHORT if split == "train" else LONGEST) + 1):
        strings = np.array(["".join(chosen) for chosen in product(("az", "bz"), repeat=units)])
        if units > LONGEST_SHORT:
            strings = np.random.default_rng([seed, units]).permutation(strings)[part::3]
        pools.append(strings.tolist())
    draws = np.random.default_rng([seed, 0, part]).random((size, 2))
    chosen = [(pools[int(length * len(pools))], place) for length, place in draws]
    return [pool[int(place * len(pool))] for pool, place in chosen]


def encode(
    sources: Sequence[str], labelled: bool, translations: Sequence[str] | None = None
) -> dict[str, np.ndarray]:
    """`x`: the sources, padded on the left. `y`: their translations with the end mark."""
    width = max(map(len, sources))
    rows = [[PADDING] * (width - len(s)) + [*map(ALPHABET.index, s)] for s in sources]
    if not labelled:
        return {"x": np.array(rows)}
    targets = [
        [*map(ALPHABET.index, text), END] for text in translations or map(translate, sources)
    ]
    width = max(map(len, targets))
    return {"x": np.array(rows), "y": np.array([t + [PADDING] * (width - len(t)) for t in targets])}


def spell(tokens: Sequence[int]) -> str:
    return "".join(ALPHABET[token] for token in tokens if token not in (PADDING, END))


def read_sources(path: Path) -> list[str]:
    """One source a line: bare, or as JSON with the key `source`. A file may mix the two."""
    return [source for _, source, _ in _read(path)]


def read_translations(path: Path) -> tuple[list[str], list[str]]:
    """The sources, and each one's `target` if its line has one, or else its translation."""
    sources, targets = [], []
    for number, source, target in _read(path):
        if target is None:
            target = translate(source)
        if not isinstance(target, str) or not re.fullmatch(f"[{ALPHABET}]*", target):
            raise InputError(
                f"{path}, line {number}: expected a target of a, b and z, found {target!r:.60}"
            )
        sources.append(source)
        targets.append(target)
    return sources, targets


def _read(path: Path) -> list[tuple[int, str, object]]:
    """The number, the source and any target of each line that is not blank."""
    rows = []
    with open_text(path) as text:
        for number, line in numbered_lines(text, path):
            source, target = line.strip(), None
            if source.startswith("{"):
                try:
                    fields = json.loads(source)
                except ValueError as error:
                    raise InputError(f"{path}, line {number}: not JSON ({error})") from None
                source, target = str(fields.get("source")), fields.get("target")
            if re.fullmatch(f"([ab]z){{1,{MAX_INPUT_UNITS}}}", source):
                rows.append((number, source, target))
            elif line.strip():
                raise InputError(
                    f"{path}, line {number}: expected a source of 1 to {MAX_INPUT_UNITS} units az "
                    f"or bz, such as azbzbz, found {source!r:.60}"
                )
    if not rows:
        raise InputError(f"{path} has no inputs")
    return rows

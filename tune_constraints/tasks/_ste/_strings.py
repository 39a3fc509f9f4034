"""STE's strings: generating them, reading them and turning them into arrays."""

import json
import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from tune_constraints.constraints import PADDING
from tune_constraints.core import InputError
from tune_constraints.data import Accepted, Source, decide_format, read_lines, read_records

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


def read_sources(file: Source) -> list[str]:
    """One source a line, bare or as JSON with the key `source`; or a table with that column."""
    return [source for _, source, _ in _read(file)]


def read_translations(file: Source) -> tuple[list[str], list[str]]:
    """The sources, and each one's `target` if its line has one, or else its translation."""
    sources, targets = [], []
    for place, source, target in _read(file):
        if target is None:
            target = translate(source)
        if not isinstance(target, str) or not re.fullmatch(f"[{ALPHABET}]*", target):
            raise InputError(f"{place}: expected a target of a, b and z, found {target!r:.60}")
        sources.append(source)
        targets.append(target)
    return sources, targets


def _read(file: Source) -> list[tuple[str, str, object]]:
    """The place, the source and any target of each input."""
    decision = decide_format(file, Accepted(text=True, inputs=["source"]), setting="input")
    if decision.format in ("text", "json", "jsonl"):  # A file may mix bare lines with JSON.
        decision.announce("input")
        lines = read_lines(file, setting="input").items()
        rows = [_parsed(f"{file.path}, line {number}", line) for number, line in lines]
    else:
        fields = {"source": ["source"], "target": ["target"]}
        records = read_records([file], fields, setting="input", optional=["target"])
        places = map(records.where, range(len(records)))
        rows = list(zip(places, records.texts("source"), records.values["target"], strict=True))
    for place, source, _ in rows:
        if not re.fullmatch(f"([ab]z){{1,{MAX_INPUT_UNITS}}}", source):
            raise InputError(
                f"{place}: expected a source of 1 to {MAX_INPUT_UNITS} units az or bz, such as "
                f"azbzbz, found {source!r:.60}"
            )
    return rows


def _parsed(place: str, line: str) -> tuple[str, str, object]:
    if not line.startswith("{"):
        return place, line, None
    try:
        fields = json.loads(line)
    except ValueError as error:
        raise InputError(f"{place}: not JSON ({error})") from None
    return place, str(fields.get("source")), fields.get("target")

"""A proposed rule, the test that it is no coincidence, and what the sweep file already says."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from tune_constraints.constraints import (
    And,
    AtMostOne,
    Exists,
    ForAll,
    Formula,
    Iff,
    Implies,
    Is,
    Not,
    Or,
    Rule,
)

LEVEL = 0.01
"""For each form of rule, the chance that unrelated labels give any suggestion at all."""

Kind = Literal["implication", "exclusion", "allowed", "order"]

_LONGEST_LIST = 9000  # Characters. Two such lists still fit in one rule.
_WORD = re.compile(r"(?!(not|and|or)$)[\w.:/+#@-]+")

_MOST_CLAUSES = 20_000  # From one disjunction.


def log_choose(n: ArrayLike, k: ArrayLike) -> Any:
    """log C(n, k), for 0 <= k <= n."""
    n, k = np.asarray(n), np.asarray(k)
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def log_all_within(drawn: ArrayLike, inside: ArrayLike, among: ArrayLike) -> Any:
    """The log of the chance that so many items, drawn from `among`, all come from `inside`."""
    return log_choose(inside, drawn) - log_choose(among, drawn)


def log_all_apart(drawn: int, among: int) -> float:
    """The log of the chance that so many items, each put in one of `among` places, share none."""
    return float(np.log1p(-np.arange(drawn) / among).sum())


def log_sets(labels: int, size: int) -> float:
    """The log of the number of candidates against which a set of `size` labels is judged.

    That is the number of such sets, times size * (size + 1), so that all sizes share one `LEVEL`.
    """
    return float(log_choose(labels, size)) + math.log(size * (size + 1))


def beats_chance(log_p: Any, log_candidates: float) -> Any:
    """Whether a chance this small is unlikely to occur among so many candidates."""
    return log_p + log_candidates < math.log(LEVEL)


@dataclass(frozen=True)
class Suggestion:
    """A rule that every training example obeys.

    Attributes:
        rule: An entry of `rules` in a sweep file.
        support: The training examples of which it demands something.
        validation_support: The same for the validation examples.
        validation_holds: How many of those obey it.
        parts: The simple rules that it says at once, if it stands for several.
    """

    kind: Kind
    rule: str | dict[str, Any]
    support: int
    validation_support: int
    validation_holds: int
    parts: Sequence["Suggestion"] = ()

    @property
    def is_broken(self) -> bool:
        """Whether some validation example breaks it."""
        return self.validation_holds < self.validation_support


def spelled(label: str) -> str:
    """The label as a rule names it, in quotes unless it is plainly one word."""
    if _WORD.fullmatch(label):
        return label
    return '"' + label.replace("\\", "\\\\").replace('"', '\\"') + '"'


def short_lists(labels: Iterable[int], names: Sequence[str]) -> Iterator[list[int]]:
    """The labels in as few runs as the limit on a rule's length allows."""
    run: list[int] = []
    length = 0
    for label in labels:
        added = len(names[label]) + len(" or ")
        if run and length + added > _LONGEST_LIST:
            yield run
            run, length = [], 0
        run.append(label)
        length += added
    yield run


class SignedLabel(NamedTuple):
    """That the output has `label`, or has not: at `position`, or `offset` words from each word."""

    position: int
    offset: int | None
    label: int
    has: bool


Clause = frozenset[SignedLabel]
"""At least one of these is so."""


def clauses_of(rules: Iterable[Rule]) -> Iterator[Clause]:
    """Clauses that follow from the rules, other than from their counts."""
    for formula in _demands(rule.formula for rule in rules):
        if not isinstance(formula, AtMostOne):
            for index in range(formula.length):
                yield from _clauses(formula, index, True)


def counted_atoms(rules: Iterable[Rule]) -> Iterator[list[Is]]:
    """For each `at_most_one` that the rules demand outright, the atoms that it counts."""
    for formula in _demands(rule.formula for rule in rules):
        if isinstance(formula, AtMostOne):
            yield list(_alternatives(formula.parts[0]))


def _demands(formulas: Iterable[Formula]) -> Iterator[Formula]:
    for formula in formulas:
        if isinstance(formula, And | ForAll):
            yield from _demands(formula.parts)
        else:
            yield formula


def _alternatives(formula: Formula) -> Iterator[Is]:
    if isinstance(formula, Is):
        yield formula
    elif isinstance(formula, Or):
        for part in formula.parts:
            yield from _alternatives(part)


def _clauses(formula: Formula, index: int, holds: bool) -> list[Clause]:
    """Clauses that are true if the formula's grounding `index` holds, or if it does not."""
    parts = formula.parts
    if isinstance(formula, Is):
        return [frozenset([_literal(formula, index, holds)])]
    if isinstance(formula, Not):
        return _clauses(parts[0], index, not holds)
    if isinstance(formula, Iff):
        return _clauses((parts[0] >> parts[1]) & (parts[1] >> parts[0]), index, holds)
    if isinstance(formula, Implies):
        return _clauses(~parts[0] | parts[1], index, holds)
    if isinstance(formula, And | Or):
        members = [_clauses(part, index, holds) for part in parts]
    elif isinstance(formula, ForAll | Exists) and formula.over == "index":
        members = [_clauses(parts[0], grounding, holds) for grounding in range(parts[0].length)]
    else:
        return []
    if isinstance(formula, And | ForAll) == holds:
        return [clause for member in members for clause in member]
    return reduce(_either, members)


def _either(first: list[Clause], second: list[Clause]) -> list[Clause]:
    if len(first) * len(second) > _MOST_CLAUSES:
        return []
    return [one | other for one in first for other in second]


def _literal(atom: Is, index: int, has: bool) -> SignedLabel:
    label, position = (
        int(values[index if len(values) > 1 else 0]) for values in (atom.labels, atom.positions)
    )
    return SignedLabel(position, atom.offset, label, has)

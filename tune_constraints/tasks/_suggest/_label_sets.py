"""Suggestions for multi-label data: implications and exclusions.

A set of examples or of labels is often held as the bits of an int.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from operator import or_
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from tune_constraints.constraints import Rule
from tune_constraints.tasks._suggest._suggestion import (
    Suggestion,
    beats_chance,
    clauses_of,
    counted_atoms,
    log_all_within,
    log_sets,
    short_lists,
    spelled,
)

_MOST_GUESSES = 200  # After so many, a rule is taken not to follow.

Edge = tuple[int, int]
Labels = tuple[int, ...]


class LabelCounts:
    """The training labels, numbered from the commonest.

    Args:
        gold: [examples, labels], true where a label applies.

    Attributes:
        order: For each number, the label's column in `gold`.
        total: The number of examples.
        counts: How many examples have each label.
        seen: How many labels occur. They are the first.
        examples: Each label's examples.
        always_with: For each label that occurs, those that all of its examples have, in order.
        ever_with: For each label that occurs, those that any of its examples has.
    """

    def __init__(self, gold: np.ndarray) -> None:
        counts = gold.sum(0)
        self.order = np.argsort(-counts, kind="stable")
        self.total, self.counts = len(gold), counts[self.order]
        self.seen = int(np.count_nonzero(counts))
        self.examples = examples_of(gold, self.order)
        self.always_with: list[list[int]] = []
        self.ever_with: list[int] = []
        table = csr_array(gold)[:, self.order].astype(np.int32)
        together = (table.T @ table).tocsr()
        for label in range(self.seen):
            row = slice(*together.indptr[label : label + 2])
            others, shared = together.indices[row], together.data[row]
            self.always_with.append(sorted(others[shared == self.counts[label]].tolist()))
            self.ever_with.append(_as_bits(np.bincount(others) > 0))

    def commoner_and_always_with(self, label: int, among: set[int]) -> list[int]:
        """Those of `among` that come with the label always, and also without it."""
        count = self.counts[label]
        return [x for x in self.always_with[label] if x in among and self.counts[x] > count]


def examples_of(gold: np.ndarray, columns: Iterable[int]) -> list[int]:
    return [_as_bits(gold[:, column]) for column in columns]


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _as_bits(flags: np.ndarray) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


class IfThen(NamedTuple):
    """An example that has all the labels of `given` has at least one of `then`."""

    given: frozenset[int]
    then: frozenset[int]

    @classmethod
    def of(cls, given: Iterable[int], then: Iterable[int]) -> Self:
        return cls(frozenset(given), frozenset(then))


class Known:
    """The sweep file's rules and those suggested so far.

    Args:
        rules: The sweep file's.
        number: For each position of the output, the number by which its label goes here.

    Attributes:
        exclusive: Sets of which an example has at most one label.
    """

    def __init__(self, rules: Sequence[Rule], number: Sequence[int]) -> None:
        self.exclusive: list[tuple[int, ...]] = []
        self._sets_of: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        # By each label of `given`, or None if it has none.
        self._clauses: dict[int | None, list[IfThen]] = defaultdict(list)
        for literals in clauses_of(rules):
            given = {number[literal.position] for literal in literals if not literal.has}
            then = {number[literal.position] for literal in literals if literal.has}
            if len(given) == 2 and not then:
                self.add_exclusive(tuple(given))
            else:
                self.add(IfThen.of(given, then))
        for (atom,) in counted_atoms(rules):
            self.add_exclusive(tuple(number[at] for at in atom.positions.tolist()))

    def add(self, clause: IfThen) -> None:
        for label in clause.given or [None]:
            self._clauses[label].append(clause)

    def remove(self, clause: IfThen) -> None:
        for label in clause.given or [None]:
            self._clauses[label].remove(clause)

    def add_exclusive(self, labels: tuple[int, ...]) -> None:
        self.exclusive.append(labels)
        for label in labels:
            self._sets_of[label].append(labels)

    def remove_exclusive(self, labels: tuple[int, ...]) -> None:
        self.exclusive.remove(labels)
        for label in labels:
            self._sets_of[label].remove(labels)

    def implied_by(self, labels: Iterable[int]) -> set[int]:
        """These labels, and those that they force one step after another."""
        implied = set(labels)
        waiting: list[int | None] = [None, *implied]
        while waiting:
            for given, then in self._clauses[waiting.pop()]:
                if len(then) == 1 and given <= implied and not then <= implied:
                    implied |= then
                    waiting += then
        return implied

    def follows(self, clause: IfThen) -> bool:
        """Whether the rules leave no set of labels that breaks the clause."""
        guesses = [set(clause.given)]
        for _ in range(_MOST_GUESSES):
            if not guesses:
                break
            labels = self.implied_by(guesses.pop())
            if labels & clause.then or self._clash(labels):
                continue
            unmet = self._unmet(labels)
            if not unmet:
                return False
            choices = min((then - clause.then for then in unmet), key=len)
            if len(choices) > _MOST_GUESSES:
                return False
            guesses += [labels | {choice} for choice in choices]
        return not guesses

    def are_exclusive(self, labels: Collection[int]) -> bool:
        """Whether it follows that no two of the labels occur together."""
        return all(self.follows(IfThen.of(pair, ())) for pair in combinations(labels, 2))

    def _clash(self, labels: set[int]) -> bool:
        sets = [id(group) for label in labels for group in self._sets_of[label]]
        return len(set(sets)) < len(sets)

    def _unmet(self, labels: set[int]) -> list[frozenset[int]]:
        """The conclusions that these labels call for and do not meet."""
        clauses = (clause for label in (None, *labels) for clause in self._clauses[label])
        return [then for given, then in clauses if given <= labels and then.isdisjoint(labels)]


def find_implications(train: LabelCounts, known: Known) -> Iterator[tuple[int, int]]:
    """Each (a, b) for which `a -> b` holds and is no coincidence. They are added to `known`.

    A rare label under a parent often happens to have its parent's commonest child too. So a label's
    conclusions are tried from the commonest, each among the examples that have the earlier ones.
    """
    candidates = math.log(max(1, train.seen * (train.seen - 1)))
    for label in range(train.seen):
        implied = known.implied_by([label])
        among = _examples_with(train, label, implied)
        for other in train.always_with[label]:
            if other in implied:
                continue
            inside = among & train.examples[other]
            log_p = log_all_within(train.counts[label], inside.bit_count(), among.bit_count())
            if beats_chance(log_p, candidates):
                known.add(IfThen.of([label], [other]))
                implied = known.implied_by([label])
                among = _examples_with(train, label, implied)
                yield label, other


def _examples_with(train: LabelCounts, label: int, implied: set[int]) -> int:
    """The examples that have all the commoner labels which this one implies."""
    examples = (1 << train.total) - 1
    for other in train.commoner_and_always_with(label, implied):
        examples &= train.examples[other]
    return examples


def find_exclusions(train: LabelCounts, known: Known) -> Iterator[tuple[int, ...]]:
    """Sets whose labels never meet, by more than coincidence. They are added to `known`.

    The children of one parent are tried first, among its examples, and then any labels at all.
    """
    implied = [known.implied_by([label]) for label in range(train.seen)]
    search = _Search(train, implied)
    for labels in known.exclusive:
        search.mark_exclusive(labels)
    children: dict[int, list[int]] = defaultdict(list)
    for label in range(train.seen):
        parent = max(train.commoner_and_always_with(label, implied[label]), default=-1)
        children[parent].append(label)
    scopes: list[tuple[Sequence[int], int]] = [
        (labels, train.total if parent < 0 else int(train.counts[parent]))
        for parent, labels in sorted(children.items())
    ]
    if len(scopes) > 1:
        scopes.append((range(train.seen), train.total))
    for scope, among in scopes:
        for exclusive in search.sets(scope, among):
            known.add_exclusive(exclusive)
            yield exclusive


class _Search:
    """Grows sets greedily, from pairs that never meet and that no rule keeps apart yet."""

    def __init__(self, train: LabelCounts, implied: Sequence[set[int]]) -> None:
        self._train = train
        self._open = [~met for met in train.ever_with]
        self._below: dict[int, list[int]] = defaultdict(list)
        for label, above in enumerate(implied):
            for other in above:
                self._below[other].append(label)

    def mark_exclusive(self, labels: Sequence[int]) -> None:
        """Note that a rule keeps these labels apart, and so also the labels that imply them."""
        branches = [_bits(self._below[label]) for label in labels]
        everything = union(branches)
        for label, branch in zip(labels, branches, strict=True):
            for lower in self._below[label]:
                self._open[lower] &= branch | ~everything

    def sets(self, scope: Sequence[int], among: int) -> Iterator[tuple[int, ...]]:
        """Sets of the labels in `scope`, all of whose examples are among so many."""
        counts = self._train.counts[scope]
        hopeful = self._is_significant(log_all_within(counts, counts, among))
        seeds = np.array(scope)[hopeful].tolist()
        choices = _bits(seeds)
        for seed in seeds:
            while exclusive := self._significant_subset(self._grown(seed, choices), among):
                self.mark_exclusive(exclusive)
                yield exclusive

    def _grown(self, seed: int, choices: int) -> list[int]:
        labels = [seed]
        while choices := choices & self._open[labels[-1]]:
            commonest = (choices & -choices).bit_length() - 1
            labels.append(commonest)
        return labels

    def _significant_subset(self, grown: list[int], among: int) -> tuple[int, ...]:
        """The largest part of which neither the whole nor any one member could be chance."""
        labels = np.sort(grown)
        while len(labels) > 1:
            counts = self._train.counts[labels]
            avoids_the_rest = log_all_within(counts, among - counts.sum() + counts, among)
            significant = self._is_significant(avoids_the_rest)
            if significant.all():
                avoids_the_earlier = log_all_within(counts, among - counts.cumsum() + counts, among)
                if beats_chance(avoids_the_earlier.sum(), log_sets(self._train.seen, len(labels))):
                    return tuple(labels.tolist())
                significant[-1] = False
            labels = labels[significant]
        return ()

    def _is_significant(self, log_p: np.ndarray) -> np.ndarray:
        return beats_chance(log_p, 2 * math.log(self._train.seen))


def _bits(labels: Sequence[int]) -> int:
    return union(1 << label for label in labels)


def suggest_for_label_sets(
    names: Sequence[str], train: np.ndarray, validation: np.ndarray, rules: Sequence[Rule]
) -> list[Suggestion]:
    """`train` and `validation` are [examples, labels], true where a label applies."""
    counts = LabelCounts(train)
    known = Known(rules, np.argsort(counts.order).tolist())
    edges = list(find_implications(counts, known))
    sets = list(find_exclusions(counts, known))
    complete = [labels for labels in sets if counts.counts[list(labels)].sum() == counts.total]
    for labels in complete:
        known.add(IfThen.of((), labels))
    # Later rules may imply earlier ones. Exclusions go first, so that a hierarchy stays whole.
    complete = [labels for labels in complete if _is_needed(IfThen.of((), labels), known)]
    sets = [labels for labels in sets if labels in complete or _excludes_more(labels, known)]
    edges = [(a, b) for a, b in reversed(edges) if _is_needed(IfThen.of([a], [b]), known)]
    writer = _Writer(
        [spelled(names[column]) for column in counts.order],
        counts.examples,
        examples_of(validation, counts.order),
        len(validation),
    )
    suggestions = list(writer.implications(edges))
    for labels in sets:
        suggestions += writer.exclusions(labels, exactly=labels in complete)
    return suggestions


def _is_needed(clause: IfThen, known: Known) -> bool:
    """If the rest of `known` implies the clause, it is removed."""
    known.remove(clause)
    if known.follows(clause):
        return False
    known.add(clause)
    return True


def _excludes_more(labels: Labels, known: Known) -> bool:
    """If the rest of `known` implies that the labels are exclusive, their set is removed."""
    known.remove_exclusive(labels)
    if known.are_exclusive(labels):
        return False
    known.add_exclusive(labels)
    return True


class _Writer:
    """Writes rules, and counts the examples that they speak of."""

    def __init__(
        self, names: list[str], train: list[int], validation: list[int], validation_size: int
    ) -> None:
        self._names, self._train, self._validation = names, train, validation
        self._validation_size = validation_size

    def implications(self, edges: Sequence[Edge]) -> Iterator[Suggestion]:
        """The children of one parent share a rule, except those that validation breaks."""
        children: dict[int, dict[int, Suggestion]] = defaultdict(dict)
        present = set(edges)
        for child, parent in sorted(edges, key=lambda edge: (edge[1], self._names[edge[0]])):
            if (parent, child) in present:
                if parent < child:
                    yield self._equivalence(parent, child)
            elif (simple := self._implication([child], parent)).is_broken:
                yield simple
            else:
                children[parent][child] = simple
        for parent, by_child in children.items():
            for run in short_lists(by_child, self._names):
                yield replace(
                    self._implication(run, parent), parts=[by_child[child] for child in run]
                )

    def exclusions(self, labels: Labels, exactly: bool) -> Iterator[Suggestion]:
        """A set too long for one rule takes one for each two of its runs, and is never exact."""
        runs = list(short_lists(sorted(labels, key=self._names.__getitem__), self._names))
        if len(runs) <= 2:
            yield self._count([label for run in runs for label in run], exactly)
        else:
            yield from (self._count(a + b, False) for a, b in combinations(runs, 2))

    def _implication(self, children: Sequence[int], parent: int) -> Suggestion:
        rule = f"{' or '.join(self._names[child] for child in children)} -> {self._names[parent]}"
        tested = union(self._validation[child] for child in children)
        holds = tested & self._validation[parent]
        support = self._support(children)
        return Suggestion("implication", rule, support, tested.bit_count(), holds.bit_count())

    def _equivalence(self, a: int, b: int) -> Suggestion:
        rule = f"{self._names[a]} <-> {self._names[b]}"
        first, second = self._validation[a], self._validation[b]
        tested, holds = (first | second).bit_count(), (first & second).bit_count()
        return Suggestion("implication", rule, self._support([a]), tested, holds)

    def _count(self, labels: Sequence[int], exactly: bool) -> Suggestion:
        function = "exactly_one" if exactly else "at_most_one"
        rule = f"{function}({', '.join(self._names[label] for label in labels)})"
        some = several = 0
        for label in labels:
            several |= some & self._validation[label]
            some |= self._validation[label]
        tested = self._validation_size if exactly else some.bit_count()
        holds = (some & ~several).bit_count()
        return Suggestion("exclusion", rule, self._support(labels), tested, holds)

    def _support(self, labels: Sequence[int]) -> int:
        return union(self._train[label] for label in labels).bit_count()

"""Exact inference under rules that relate only neighbouring positions.

`Chain` runs the forward and Viterbi algorithms. With heads, the rules may also read a few fixed
positions, as when a sentence's label limits its words' tags. Each assignment of labels to those
positions then gives an ordinary chain, and `head_chain` sums or compares the chains' results.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tune_constraints.constraints._constraint import Rule, Solver
from tune_constraints.constraints._group import Group
from tune_constraints.constraints._heads import Head, Joint
from tune_constraints.constraints._output import PADDING, Factorised
from tune_constraints.constraints.formulas._formula import And, Formula, Iff, Implies, Is, Not, Or
from tune_constraints.constraints.formulas._quantifiers import AtMostOne, Exists, ForAll
from tune_constraints.constraints.logics._holes import may_have_holes, real_first
from tune_constraints.constraints.logics._valuation import HardValuation

IMPOSSIBLE = -1e9
"""log 0, kept finite so that gradients are too."""

_MAX_CHAINS = 256


def is_local(rule: Rule) -> bool:
    """Whether the rule, or each of its conjuncts, reads only a position and one neighbour."""
    if rule.heads or rule.inputs:
        return False
    return all(_reads_one_side(part) and _is_pointwise(part) for part in _conjuncts(rule.formula))


def _conjuncts(formula: Formula) -> list[Formula]:
    """The formula, or its conjuncts if it reads both neighbours."""
    if isinstance(formula, And) and not _reads_one_side(formula):
        return [conjunct for part in formula.parts for conjunct in _conjuncts(part)]
    return [formula]


def _reads_one_side(formula: Formula) -> bool:
    offsets = {atom.offset for atom in formula.atoms()}
    return offsets <= {-1, 0} or offsets <= {0, 1}


def _is_pointwise(formula: Formula) -> bool:
    if isinstance(formula, AtMostOne | Exists | ForAll):
        known = formula.over == "index"
    else:
        known = type(formula) in (Is, Not, And, Or, Implies, Iff)
    return known and all(map(_is_pointwise, formula.parts))


class Chain(Solver):
    """The forward and Viterbi algorithms, for rules of which `is_local` is true.

    The S states are padding, which also lies beyond both ends, and then the labels. The rules'
    own formulas say which state may follow which. Holes in the mask are moved to the end first.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [Rule(rule.name, part) for rule in rules for part in _conjuncts(rule.formula)]
        self._tables: dict[tuple[int, torch.device], Tensor] = {}

    def log_probability(self, output: Factorised) -> Tensor:
        transitions, scores = self._transitions(output), _scores(output, _order(output))
        total = transitions[0] + scores[0]
        for score in scores[1:]:
            total = (total.unsqueeze(-1) + transitions).logsumexp(-2) + score
        return (total + transitions[:, 0]).logsumexp(-1).clamp_min(IMPOSSIBLE)

    @torch.no_grad()
    def decode(self, output: Factorised) -> Tensor:
        order = _order(output)
        transitions, scores = self._transitions(output), _scores(output, order)
        total, came_from = transitions[0] + scores[0], []
        for score in scores[1:]:
            total, previous = (total.unsqueeze(-1) + transitions).max(-2)
            total += score
            came_from.append(previous)
        best, last = (total + transitions[:, 0]).max(-1, keepdim=True)
        path = [last]
        for previous in reversed(came_from):
            path.append(previous.gather(-1, path[-1]))
        labels = torch.cat(path[::-1], -1) + PADDING
        if order is not None:
            labels = labels.scatter(-1, order, labels)
        return torch.where(best > IMPOSSIBLE / 2, labels, output.top1().labels[0])

    def _transitions(self, output: Factorised) -> Tensor:
        """[S, S]: 0 where the column's state may follow the row's, else `IMPOSSIBLE`."""
        key = classes, device = output.logits.shape[-1], output.logits.device
        if key not in self._tables:
            states = torch.arange(PADDING, classes)
            # Eight rows at a time, so that thousands of labels fit in memory.
            rows = [self._forbidden(torch.cartesian_prod(s, states)) for s in states.split(8)]
            self._tables[key] = (torch.cat(rows).view(len(states), -1) * IMPOSSIBLE).to(device)
        return self._tables[key]

    def _forbidden(self, pairs: Tensor) -> Tensor:
        """Whether each of the pairs of neighbours [P, 2] violates a rule: [P]."""
        forbidden = torch.zeros(len(pairs), dtype=torch.bool)
        for rule in self._rules:
            looks_back = any(atom.offset == -1 for atom in rule.formula.atoms())
            violations = rule.violations(HardValuation(pairs)).view(len(pairs), 2, -1)
            forbidden |= violations[:, int(looks_back)].any(-1)
        return forbidden


def _order(output: Factorised) -> Tensor | None:
    """The positions in the chain's order, [B, N]; None if they are in order already."""
    if output.mask is None or not may_have_holes(output.mask):
        return None
    return real_first(output.mask)


def _scores(output: Factorised, order: Tensor | None) -> tuple[Tensor, ...]:
    """For each position in `order`, the log-probability of each state: [B, S]."""
    scores = torch.nn.functional.pad(output.log_probs, (1, 0), value=IMPOSSIBLE)
    if output.mask is not None:
        is_padding = torch.arange(scores.shape[-1], device=scores.device) == 0
        scores = torch.where(output.mask.unsqueeze(-1), scores, ~is_padding * IMPOSSIBLE)
    if order is not None:
        scores = scores.gather(1, order.unsqueeze(-1).expand_as(scores))
    return scores.unbind(1)


def head_chain(rules: Sequence[Rule]) -> Solver | None:
    """The solver for rules that make one head a chain, given a few fixed positions; else None."""
    atoms = [atom for rule in rules for atom in rule.formula.atoms()]
    chained = {atom.head for atom in atoms if not atom.is_fixed}
    if any(rule.inputs for rule in rules) or len(chained) != 1 or None in chained:
        return None
    head = next(iter(chained))
    assert head is not None
    if head.positions == 1:
        return None
    classes: dict[int, int] = {}
    for atom in atoms:
        if atom.is_fixed and atom.head in (None, head):
            return None
        if atom.is_fixed and atom.head is not None:
            classes |= dict.fromkeys(atom.positions.tolist(), len(atom.head.labels))
    conjuncts = [part for rule in rules for part in _head_conjuncts(rule.formula)]
    is_chain = all(_is_pointwise(part) and _head_reads_one_side(part) for part in conjuncts)
    if not is_chain or math.prod(count + 1 for count in classes.values()) > _MAX_CHAINS:
        return None
    return _HeadChain(rules, head, classes)


def _head_conjuncts(formula: Formula) -> list[Formula]:
    """The formula, or its conjuncts if it reads both neighbours and no fixed position."""
    is_about_words = not any(atom.is_fixed for atom in formula.atoms())
    if isinstance(formula, And) and is_about_words and not _head_reads_one_side(formula):
        return [conjunct for part in formula.parts for conjunct in _head_conjuncts(part)]
    return [formula]


def _head_reads_one_side(formula: Formula) -> bool:
    return {atom.offset for atom in formula.atoms()} - {None, 0} in (set(), {-1}, {1})


class _HeadChain(Solver):
    """One chain for each of the A assignments of labels, or padding, to the R fixed positions.

    Args:
        classes: For each fixed position, its number of labels.
    """

    def __init__(self, rules: Sequence[Rule], head: Head, classes: dict[int, int]) -> None:
        self._group, self._head, self._fixed = Group(rules), head, list(classes)
        assignments = torch.zeros(1, 0, dtype=torch.long)
        if classes:
            states = [torch.arange(PADDING, count) for count in classes.values()]
            assignments = torch.cartesian_prod(*states).view(-1, len(classes))
        width = max([*self._fixed, head.start + head.step]) + 1
        rows = torch.full((len(assignments), width), PADDING)
        rows[:, self._fixed] = assignments
        conjuncts = [
            Rule(rule.name, part) for rule in rules for part in _head_conjuncts(rule.formula)
        ]
        word_rules = [rule for rule in conjuncts if rule.reads_everything]
        if others := [rule for rule in conjuncts if not rule.reads_everything]:
            obeys = ~Group(others).violated(rows.unsqueeze(0), {})[0]
            rows, assignments = rows[obeys], assignments[obeys]
        self._chains = [_ConditionalChain(word_rules, head, row) for row in rows]
        self._copies = {torch.device("cpu"): (torch.tensor(self._fixed).long(), assignments)}

    def log_probability(self, output: Factorised) -> Tensor:
        assert isinstance(output, Joint)
        words = output[self._head.name]
        chains = torch.stack([chain.log_probability(words) for chain in self._chains])
        return (self._assignment_scores(output) + chains).logsumexp(0).clamp_min(IMPOSSIBLE)

    @torch.no_grad()
    def decode(self, output: Factorised) -> Tensor:
        assert isinstance(output, Joint)
        words, (fixed, assignments) = output[self._head.name], self._on(output.logits.device)
        top = output.top1().labels[0]
        labels = top.repeat(len(assignments), 1, 1)
        labels[..., fixed] = assignments.unsqueeze(1)
        paths = torch.stack([chain.decode(words) for chain in self._chains])
        self._head.of(labels)[..., : paths.shape[-1]] = paths
        picked = words.log_probs.gather(-1, paths.clamp_min(0).permute(1, 2, 0)).permute(2, 0, 1)
        scores = self._assignment_scores(output) + picked.where(paths != PADDING, 0.0).sum(-1)
        violated = torch.cat([self._group.violated(candidate, {}) for candidate in labels.split(1)])
        best, index = scores.masked_fill(violated, IMPOSSIBLE).max(0)
        chosen = labels[index, torch.arange(len(top), device=top.device)]
        return torch.where((best > IMPOSSIBLE / 2).unsqueeze(-1), chosen, top)

    def _assignment_scores(self, output: Factorised) -> Tensor:
        """The log-probability of each assignment: [A, B]."""
        fixed, assignments = self._on(output.logits.device)
        scores = torch.nn.functional.pad(output.log_probs[:, fixed], (1, 0), value=IMPOSSIBLE)
        if output.mask is not None:
            is_padding = torch.arange(scores.shape[-1], device=scores.device) == 0
            scores = scores.where(output.mask[:, fixed].unsqueeze(-1), ~is_padding * IMPOSSIBLE)
        index = (assignments - PADDING).T.expand(len(scores), -1, -1)
        return scores.gather(-1, index).clamp_min(IMPOSSIBLE).sum(1).T

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        if device not in self._copies:
            fixed, assignments = self._copies[torch.device("cpu")]
            self._copies[device] = fixed.to(device), assignments.to(device)
        return self._copies[device]


class _ConditionalChain(Chain):
    """The chain of `head`, where the other columns are as in `row` [N]."""

    def __init__(self, rules: list[Rule], head: Head, row: Tensor) -> None:
        super().__init__([])
        self._rules, self._row = rules, row
        self._pair = [head.start, head.start + head.step]

    def _forbidden(self, pairs: Tensor) -> Tensor:
        forbidden = torch.zeros(len(pairs), dtype=torch.bool)
        labels = self._row.repeat(len(pairs), 1)
        labels[:, self._pair] = pairs
        for rule in self._rules:
            looks_back = any(atom.offset == -1 for atom in rule.formula.atoms())
            violations = rule.violations(HardValuation(labels))
            by_position = violations.view(len(pairs), -1, rule.formula.length)
            forbidden |= by_position[:, int(looks_back)].any(-1)
        return forbidden

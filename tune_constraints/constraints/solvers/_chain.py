"""Exact inference under rules that relate only neighbouring positions.

A sentence's label limits its words' tags, say. Each way to fill those few positions gives an
ordinary chain, and the chains' results are summed or compared.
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


def is_local(rule: Rule) -> bool:
    """Whether it is one demand, or a conjunction of them, on a position and one neighbour."""
    if rule.heads or rule.inputs:
        return False
    return all(_reads_one_side(part) and _is_pointwise(part) for part in _demands(rule.formula))


def _demands(formula: Formula) -> list[Formula]:
    """The formula, or its conjuncts if it reads both neighbours."""
    if isinstance(formula, And) and not _reads_one_side(formula):
        return [demand for part in formula.parts for demand in _demands(part)]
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
        self._rules = [Rule(rule.name, part) for rule in rules for part in _demands(rule.formula)]
        self._tables: dict[tuple[int, torch.device], Tensor] = {}

    def log_probability(self, output: Factorised) -> Tensor:
        steps, scores = self._steps(output), _scores(output, _order(output))
        total = steps[0] + scores[0]
        for score in scores[1:]:
            total = (total.unsqueeze(-1) + steps).logsumexp(-2) + score
        return (total + steps[:, 0]).logsumexp(-1).clamp_min(IMPOSSIBLE)

    @torch.no_grad()
    def decode(self, output: Factorised) -> Tensor:
        order = _order(output)
        steps, scores = self._steps(output), _scores(output, order)
        total, came_from = steps[0] + scores[0], []
        for score in scores[1:]:
            total, previous = (total.unsqueeze(-1) + steps).max(-2)
            total += score
            came_from.append(previous)
        best, last = (total + steps[:, 0]).max(-1, keepdim=True)
        path = [last]
        for previous in reversed(came_from):
            path.append(previous.gather(-1, path[-1]))
        labels = torch.cat(path[::-1], -1) + PADDING
        if order is not None:
            labels = labels.scatter(-1, order, labels)
        return torch.where(best > IMPOSSIBLE / 2, labels, output.top1().labels[0])

    def _steps(self, output: Factorised) -> Tensor:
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
    """The positions in the chain's order, [B, N]; None if that is their own."""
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


_MOST_CHAINS = 256


def head_chain(rules: Sequence[Rule]) -> Solver | None:
    """The solver for `rules`, or None if they are not of this kind."""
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
    demands = [part for rule in rules for part in _head_demands(rule.formula)]
    is_chain = all(_is_pointwise(part) and _head_reads_one_side(part) for part in demands)
    if not is_chain or math.prod(count + 1 for count in classes.values()) > _MOST_CHAINS:
        return None
    return _HeadChain(rules, head, classes)


def _head_demands(formula: Formula) -> list[Formula]:
    """The formula, or its conjuncts if it reads both neighbours and no fixed position."""
    is_about_words = not any(atom.is_fixed for atom in formula.atoms())
    if isinstance(formula, And) and is_about_words and not _head_reads_one_side(formula):
        return [demand for part in formula.parts for demand in _head_demands(part)]
    return [formula]


def _head_reads_one_side(formula: Formula) -> bool:
    return {atom.offset for atom in formula.atoms()} - {None, 0} in (set(), {-1}, {1})


class _HeadChain(Solver):
    """One chain for each of the A settings of the R fixed positions. Padding is a setting too.

    Args:
        classes: For each fixed position, its number of labels.
    """

    def __init__(self, rules: Sequence[Rule], head: Head, classes: dict[int, int]) -> None:
        self._group, self._head, self._fixed = Group(rules), head, list(classes)
        settings = torch.zeros(1, 0, dtype=torch.long)
        if classes:
            states = [torch.arange(PADDING, count) for count in classes.values()]
            settings = torch.cartesian_prod(*states).view(-1, len(classes))
        width = max([*self._fixed, head.start + head.step]) + 1
        rows = torch.full((len(settings), width), PADDING)
        rows[:, self._fixed] = settings
        demands = [Rule(rule.name, part) for rule in rules for part in _head_demands(rule.formula)]
        of_words = [rule for rule in demands if rule.reads_everything]
        if others := [rule for rule in demands if not rule.reads_everything]:
            obeys = ~Group(others).violated(rows.unsqueeze(0), {})[0]
            rows, settings = rows[obeys], settings[obeys]
        self._chains = [_ChainGiven(of_words, head, row) for row in rows]
        self._copies = {torch.device("cpu"): (torch.tensor(self._fixed).long(), settings)}

    def log_probability(self, output: Factorised) -> Tensor:
        assert isinstance(output, Joint)
        own = output[self._head.name]
        chains = torch.stack([chain.log_probability(own) for chain in self._chains])
        return (self._setting_scores(output) + chains).logsumexp(0).clamp_min(IMPOSSIBLE)

    @torch.no_grad()
    def decode(self, output: Factorised) -> Tensor:
        assert isinstance(output, Joint)
        own, (fixed, settings) = output[self._head.name], self._on(output.logits.device)
        top = output.top1().labels[0]
        labels = top.repeat(len(settings), 1, 1)
        labels[..., fixed] = settings.unsqueeze(1)
        paths = torch.stack([chain.decode(own) for chain in self._chains])
        self._head.of(labels)[..., : paths.shape[-1]] = paths
        picked = own.log_probs.gather(-1, paths.clamp_min(0).permute(1, 2, 0)).permute(2, 0, 1)
        scores = self._setting_scores(output) + picked.where(paths != PADDING, 0.0).sum(-1)
        violated = torch.cat([self._group.violated(each, {}) for each in labels.split(1)])
        best, index = scores.masked_fill(violated, IMPOSSIBLE).max(0)
        chosen = labels[index, torch.arange(len(top), device=top.device)]
        return torch.where((best > IMPOSSIBLE / 2).unsqueeze(-1), chosen, top)

    def _setting_scores(self, output: Factorised) -> Tensor:
        """The log-probability of each setting: [A, B]."""
        fixed, settings = self._on(output.logits.device)
        scores = torch.nn.functional.pad(output.log_probs[:, fixed], (1, 0), value=IMPOSSIBLE)
        if output.mask is not None:
            is_padding = torch.arange(scores.shape[-1], device=scores.device) == 0
            scores = scores.where(output.mask[:, fixed].unsqueeze(-1), ~is_padding * IMPOSSIBLE)
        index = (settings - PADDING).T.expand(len(scores), -1, -1)
        return scores.gather(-1, index).clamp_min(IMPOSSIBLE).sum(1).T

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        if device not in self._copies:
            fixed, settings = self._copies[torch.device("cpu")]
            self._copies[device] = fixed.to(device), settings.to(device)
        return self._copies[device]


class _ChainGiven(Chain):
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

"""Each logic against its truth table and against formulas on Python floats."""

import itertools

import pytest
import torch

from tests.constraints.oracle import SEMANTICS, Oracle, group_of, label, random_logits, truths
from tune_constraints.constraints import (
    EACH,
    AtMostOne,
    Exists,
    Factorised,
    ForAll,
    Iff,
    Is,
    Semantics,
)

A, B, C = (Is(1, at=position) for position in range(3))
every_semantics = pytest.mark.parametrize("semantics", SEMANTICS, ids=label)

TRUTH_TABLES = [  # For (a, b) = 00, 01, 10, 11.
    (~A, [1, 1, 0, 0]),
    (A & B, [0, 0, 0, 1]),
    (A | B, [0, 1, 1, 1]),
    (A >> B, [1, 1, 0, 1]),
    (Iff(A, B), [1, 0, 0, 1]),
]


def column(p, c):
    return [row[c] for row in p]


# Each formula, and its groundings from one example's probabilities p[position][label].
CASES = {
    "not": (~A, lambda o, p: [1 - p[0][1]]),
    "and": (A & B, lambda o, p: [o.conj(p[0][1], p[1][1])]),
    "or": (A | B, lambda o, p: [o.disj(p[0][1], p[1][1])]),
    "implies": (A >> B, lambda o, p: [o.implies(p[0][1], p[1][1])]),
    "iff": (Iff(A, B), lambda o, p: [o.iff(p[0][1], p[1][1])]),
    "negated implication": (~(A >> B), lambda o, p: [1 - o.implies(p[0][1], p[1][1])]),
    "nested": (
        (A & ~B) >> (C | (B >> A)),
        lambda o, p: [
            o.implies(o.conj(p[0][1], 1 - p[1][1]), o.disj(p[2][1], o.implies(p[1][1], p[0][1])))
        ],
    ),
    "lists": (
        Is([0, 2], at=[1, 2]) >> Is(1, at=[2, 0]),
        lambda o, p: [o.implies(p[1][0], p[2][1]), o.implies(p[2][2], p[0][1])],
    ),
    "next": (
        Is(0, at=EACH) >> Is(1, at=EACH + 1),
        lambda o, p: map(o.implies, column(p, 0), [*column(p, 1)[1:], 0]),
    ),
    "two before": (
        Is(0, at=EACH) >> ~Is(1, at=EACH - 2),
        lambda o, p: [o.implies(r[0], 1 - (p[i - 2][1] if i > 1 else 0)) for i, r in enumerate(p)],
    ),
    "far past the end": (~Is(0, at=EACH + 9), lambda o, p: [1] * len(p)),
    "for all": (ForAll(~Is(0, at=EACH)), lambda o, p: [o.all(1 - x for x in column(p, 0))]),
    "exists": (Exists(Is(0, at=EACH)), lambda o, p: [o.any(column(p, 0))]),
    "exists not": (Exists(~Is(0, at=EACH)), lambda o, p: [o.any(1 - x for x in column(p, 0))]),
    "exists, per label": (
        Exists(Is([0, 2], at=EACH)),
        lambda o, p: [o.any(column(p, 0)), o.any(column(p, 2))],
    ),
    "exists, over labels": (
        Exists(Is([0, 2], at=EACH), over="index"),
        lambda o, p: [o.disj(row[0], row[2]) for row in p],
    ),
    "quantified conclusion": (
        Is(2, at=EACH) >> Exists(Is(0, at=EACH)),
        lambda o, p: [o.implies(row[2], o.any(column(p, 0))) for row in p],
    ),
    "for all, exists": (
        ForAll(Exists(Is([0, 1], at=EACH))),
        lambda o, p: [o.conj(o.any(column(p, 0)), o.any(column(p, 1)))],
    ),
    "at most one": (AtMostOne(Is(0, at=EACH)), lambda o, p: o.at_most_one(column(p, 0))),
    "at most one, per label": (
        AtMostOne(Is([0, 2], at=EACH)),
        lambda o, p: itertools.chain(
            *zip(o.at_most_one(column(p, 0)), o.at_most_one(column(p, 2)), strict=True)
        ),
    ),
    "at most one of a list": (
        AtMostOne(Is([0, 1, 1], at=[0, 1, 2])),
        lambda o, p: o.at_most_one([p[0][0], p[1][1], p[2][1]]),
    ),
}
FORMULAS = [formula for formula, _ in CASES.values()]


def expected(case, semantics, probs):
    rows = [list(CASES[case][1](Oracle(semantics), p)) for p in probs.tolist()]
    return torch.tensor(rows, dtype=torch.float64)


@every_semantics
def test_truth_tables(semantics):
    labels = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    logits = 200.0 * torch.nn.functional.one_hot(labels)
    for formula, table in TRUTH_TABLES:
        assert truths(formula, logits, semantics)[:, 0].tolist() == pytest.approx(table, abs=1e-6)
        assert (~group_of(formula).violated(labels[None], {})[0]).tolist() == table


@pytest.mark.parametrize(
    ("logic", "values"),
    [
        ("godel", [0.6, 0.8, 0.6, 0.6]),
        ("product", [0.48, 0.92, 0.68, 0.75]),
        ("lukasiewicz", [0.4, 1.0, 0.8, 0.8]),
    ],
)
def test_values_by_hand(logic, values):
    logits = torch.tensor([[[0.2, 0.8], [0.4, 0.6]]]).log()
    found = [truths(f, logits, Semantics(logic=logic)) for f in (A & B, A | B, A >> B)]
    found.append(truths(A >> B, logits, Semantics(logic=logic, implication="residuum")))
    assert [float(value) for value in found] == pytest.approx(values)


@every_semantics
def test_soft_truth_equals_plain_python(semantics):
    logits = random_logits(24, 4, 3)
    for case, (formula, _) in CASES.items():
        found = truths(formula, logits, semantics)
        assert torch.allclose(found, expected(case, semantics, logits.softmax(-1))), case


@pytest.mark.parametrize("case", CASES)
def test_hard_truth_equals_plain_python_on_every_output(case):
    labels = torch.tensor(list(itertools.product(range(3), repeat=4)))
    violations = group_of(CASES[case][0]).violations(labels[None])[0]
    one_hot = torch.nn.functional.one_hot(labels)
    assert torch.equal(violations, expected(case, Semantics(), one_hot) == 0)


@every_semantics
def test_every_logic_is_boolean_on_zero_and_one(semantics):
    labels = torch.tensor(list(itertools.product(range(3), repeat=4)))
    logits = 2000.0 * torch.nn.functional.one_hot(labels)
    for case, (formula, _) in CASES.items():
        holds = ~group_of(formula).violations(labels[None])[0]
        found = truths(formula, logits, semantics)
        if label(semantics) == "product-residuum-log" and case.startswith("at most one"):
            # Log space never reaches 0, and b / a has no limit there: e^-4000 / e^-2000 is false.
            found, holds = found[~holds], holds[~holds]
        assert torch.allclose(found, holds.float(), atol=1e-6), case


@every_semantics
def test_gradients_equal_finite_differences(semantics):
    group, logits = group_of(*FORMULAS), random_logits(2, 4, 3, scale=1.0).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: group.penalties(Factorised(x), semantics), logits, fast_mode=True
    )


@every_semantics
@pytest.mark.parametrize("padded", [False, True])
def test_penalties_and_gradients_are_finite_at_extreme_logits(semantics, padded):
    generator = torch.Generator().manual_seed(0)
    logits = 100.0 * torch.randint(-1, 2, (300, 4, 3), generator=generator)
    mask = torch.rand(300, 4, generator=generator) < 0.7 if padded else None
    for case, (formula, _) in CASES.items():
        output = Factorised(logits.requires_grad_(), mask)
        penalties = group_of(formula).penalties(output, semantics)
        assert penalties.isfinite().all() and penalties.min() > -1e-4, case
        assert torch.autograd.grad(penalties.sum(), logits)[0].isfinite().all(), case


def test_log_penalties_keep_their_value_where_probabilities_round_to_one():
    logits = torch.tensor([[[-100.0, 100.0], [100.0, -100.0]]], requires_grad=True)
    semantics = Semantics(logic="product", implication="residuum", penalty="log")
    penalties = group_of(~A, A >> B).penalties(Factorised(logits), semantics)
    assert penalties.tolist() == [[200, 200]]
    assert torch.autograd.grad(penalties[0, 0], logits)[0].tolist() == [[[-1, 1], [0, 0]]]


def test_product_residuum_log_gives_the_losses_of_li_et_al():
    logits = random_logits(50, 3, 3).float()
    a, b, c = logits.log_softmax(-1)[..., 1].T
    semantics = Semantics(logic="product", implication="residuum", penalty="log")
    found = group_of(Iff(A, B), (A & B) >> C, (A & B) >> ~C, A).penalties(
        Factorised(logits), semantics
    )
    closed = [(a - b).abs(), (a + b - c).relu(), (a + b - torch.log1p(-c.exp())).relu(), -a]
    assert torch.allclose(found, torch.stack(closed, 1), atol=1e-5)

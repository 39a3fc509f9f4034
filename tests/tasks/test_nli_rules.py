from itertools import product

import pytest
import torch

from tests.internals import make_rules
from tune_constraints.algorithms import Exact, Soft
from tune_constraints.constraints import Factorised, group_constraints, most_probable

E, N, C = range(3)
SLOTS = {"minervini": ["ab", "ba", "aa", "bb", "bc", "ac"], "li": ["ab", "ba", "bc", "ac"]}
HOLDS = {
    ("minervini", "reflexivity"): lambda aa, bb, **_: aa == bb == E,
    ("minervini", "symmetry"): lambda ab, ba, **_: (ab == C) == (ba == C),
    ("minervini", "transitivity"): lambda ab, bc, ac, **_: (ab, bc) != (E, E) or ac == E,
    ("li", "symmetry"): lambda ab, ba, **_: (ab == C) == (ba == C),
    ("li", "transitivity"): lambda ab, bc, ac, **_: (
        (ab, bc, ac) not in [(E, E, N), (E, E, C), (E, C, E), (E, C, N), (N, E, C), (N, C, E)]
    ),
}


def groups(rules):
    return {group.name: group for group in group_constraints(make_rules(rules, True))}


@pytest.mark.parametrize("scale", [1, 5])
def test_li_rules_give_the_closed_forms_of_the_paper(scale):
    torch.manual_seed(0)
    logits = torch.randn(50, 4, 3) * scale
    ab, ba, bc, ac = logits.double().softmax(-1).permute(1, 2, 0)
    chains = [
        (ab[E], bc[E], ac[E]),
        (ab[E], bc[C], ac[C]),
        (ab[N], bc[E], 1 - ac[C]),
        (ab[N], bc[C], 1 - ac[E]),
    ]
    expected = {
        "symmetry": (ab[C].log() - ba[C].log()).abs(),
        "transitivity": sum((a.log() + b.log() - c.log()).relu() for a, b, c in chains),
    }
    loss = Soft(logic="product", implication="residuum", penalty="log")
    for name, group in groups("li").items():
        found = torch.stack([loss(group, Factorised(row[None])).loss for row in logits])
        torch.testing.assert_close(found.double(), expected[name], atol=1e-5, rtol=0)


def test_a_pair_has_the_six_minervini_groundings():
    torch.manual_seed(0)
    logits = torch.randn(1, 4, 3)
    ab, ba, aa, bb = logits[0].softmax(-1)
    truths = [aa[E], bb[E], max(1 - ab[C], ba[C]), max(1 - ba[C], ab[C])]
    truths += [max(1 - ab[E], 1 - ba[C]), max(1 - ab[N], 1 - ba[C])]
    pair_groups = group_constraints(make_rules("minervini", False))
    found = torch.cat([g.penalties(Factorised(logits), Soft().options)[0] for g in pair_groups])
    torch.testing.assert_close(found, 1 - torch.stack(truths))


@pytest.mark.parametrize(("rules", "name"), HOLDS)
def test_violations_exact_loss_and_decoding_equal_brute_force(rules, name):
    torch.manual_seed(1)
    slots, group = SLOTS[rules], groups(rules)[name]
    logits = torch.randn(20, len(slots), 3) * 2
    outputs = torch.tensor(list(product(range(3), repeat=len(slots))))
    holds = torch.tensor(
        [HOLDS[rules, name](**dict(zip(slots, y, strict=True))) for y in outputs.tolist()]
    )
    assert torch.equal(group.violated(outputs[None], {})[0], ~holds)
    scores = logits.log_softmax(-1)[:, torch.arange(len(slots)), outputs[holds]].sum(-1)
    torch.testing.assert_close(Exact()(group, Factorised(logits)).loss, -scores.logsumexp(1).mean())
    assert torch.equal(
        most_probable(group, Factorised(logits), {}), outputs[holds][scores.argmax(1)]
    )

"""Neighbours skip the holes in a mask: an example behaves as it does with them taken out."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from tests.constraints.oracle import SEMANTICS, group_of, label, random_logits
from tune_constraints.constraints import (
    EACH,
    AtMostOne,
    Exists,
    Factorised,
    ForAll,
    Group,
    Is,
    Rule,
    bio_rule,
    find_conflict,
    log_probability,
    most_probable,
)

BIO = bio_rule(["O", "B-X", "I-X"])
FORMULAS = [
    BIO.formula,
    Is([0, 1], at=EACH) >> ~Is([1, 2], at=EACH + 2),
    ForAll(Is(0, at=EACH - 2) >> Is(1, at=EACH + 1)),
    Exists(Is(1, at=EACH) & Is(2, at=EACH + 1)),
    AtMostOne(Is(0, at=EACH) & Is(0, at=EACH - 1)),
    Is(0, at=EACH) | Is(1, at=EACH + 9) | Is(1, at=EACH - 9),
]
MASK = torch.tensor(
    [
        [0, 1, 0, 1, 1, 0],
        [1, 0, 0, 1, 0, 1],
        [1, 1, 1, 1, 1, 1],
        [0, 0, 1, 0, 0, 0],
        [1, 1, 0, 1, 1, 0],
    ]
).bool()


def outputs(seed=0):
    """Logits, their output under the mask, and each example's with its holes taken out."""
    logits = random_logits(*MASK.shape, 3, seed=seed).requires_grad_()
    alone = [Factorised(row[real].unsqueeze(0)) for row, real in zip(logits, MASK, strict=True)]
    return logits, Factorised(logits, MASK), alone


def assert_same_with_gradient(found, expected, logits):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v.sum(), logits) for v in (found, expected)))


def test_gold_tags_on_first_subwords_obey_bio():
    labels = torch.tensor([[[-1, 1, -1, -1, 2, 0], [-1, 0, -1, 2, 0, -1]]])
    assert Group([BIO]).violated(labels, {}).tolist() == [[False, True]]


@pytest.mark.parametrize("semantics", SEMANTICS, ids=label)
def test_penalties(semantics):
    group, (logits, output, alone) = group_of(*FORMULAS), outputs()
    rows = pad_sequence([one.logits[0] for one in alone], batch_first=True)
    padded_at_the_end = Factorised(rows, torch.arange(6) < MASK.sum(1, keepdim=True))
    expected = group.penalties(padded_at_the_end, semantics).sum(-1)
    assert_same_with_gradient(group.penalties(output, semantics).sum(-1), expected, logits)


@pytest.mark.parametrize("formula", FORMULAS)
def test_violations_and_premises(formula):
    group = group_of(formula)
    labels = outputs()[1].sample(30, torch.Generator().manual_seed(0)).labels
    counts, triggered = group.violations(labels).sum(-1), group.triggered(labels)
    for row, real in enumerate(MASK):
        alone = labels[:, row, real]
        assert torch.equal(counts[:, row], group.violations(alone, padded=False).sum(-1))
        assert torch.equal(triggered[:, row], group.triggered(alone))


@pytest.mark.parametrize(
    "group", [Group([BIO]), group_of(FORMULAS[1])], ids=["chain", "enumerated"]
)
@pytest.mark.parametrize("seed", range(3))
def test_exact_inference_and_enforcement(group, seed):
    logits, output, alone = outputs(seed)
    expected = torch.cat([log_probability(group, one, {}) for one in alone])
    assert_same_with_gradient(log_probability(group, output, {}), expected, logits)
    labels = most_probable(group, output, {})
    assert torch.equal(labels[MASK], torch.cat([most_probable(group, o, {})[0] for o in alone]))
    assert (labels[~MASK] == -1).all()


def test_conflicts():
    mask = torch.tensor([True, False, True])
    pair = Exists(Is(0, at=EACH) & Is(1, at=EACH + 1))
    assert find_conflict([Rule("a pair", pair)], [mask], 2) == []
    rules = [Rule("no pair", ~pair), Rule("ends", Is([0, 1], at=[0, 2]))]
    assert find_conflict(rules, [mask], 2) == rules

"""Padding counts nowhere: a padded example behaves as it does alone."""

import pytest
import torch

from tests.constraints.logics.test_logics import FORMULAS
from tests.constraints.oracle import SEMANTICS, group_of, label, random_logits, truths
from tune_constraints.constraints import EACH, AtMostOne, Draws, Exists, Factorised, ForAll, Is

LENGTHS = [3, 6, 4, 5, 3, 4]
MASK = torch.arange(6) < torch.tensor(LENGTHS)[:, None]


@pytest.mark.parametrize("semantics", SEMANTICS, ids=label)
def test_penalties_ignore_padding(semantics):
    group, logits = group_of(*FORMULAS), random_logits(6, 6, 3).requires_grad_()
    padded = group.penalties(Factorised(logits, MASK), semantics).sum(-1)
    alone = [
        group.penalties(Factorised(logits[i : i + 1, :length]), semantics).sum()
        for i, length in enumerate(LENGTHS)
    ]
    assert torch.allclose(padded, torch.stack(alone))
    assert not torch.autograd.grad(padded.sum(), logits)[0][~MASK].any()


def test_draws_violations_and_premises_ignore_padding():
    draws = Factorised(random_logits(6, 6, 3), MASK).sample(20, torch.Generator().manual_seed(0))
    assert torch.equal(draws.labels == -1, ~MASK.expand(20, -1, -1))
    assert not draws.log_probs[:, ~MASK].any()
    for group in map(group_of, [*FORMULAS, ~Is(0, at=EACH) >> Is(1, at=EACH)]):
        for i, length in enumerate(LENGTHS):
            padded, alone = draws.labels[:, i : i + 1], draws.labels[:, i : i + 1, :length]
            counts = group.violations(alone, padded=False).sum(-1)
            assert torch.equal(group.violations(padded).sum(-1), counts)
            assert torch.equal(group.triggered(padded), group.triggered(alone))


@pytest.mark.parametrize("semantics", SEMANTICS, ids=label)
def test_listed_positions_on_padding_drop_out(semantics):
    logits, mask = random_logits(16, 3, 2), torch.tensor([[True, True, False]] * 16)
    labels = Factorised(logits, mask).top1().labels
    for build in (
        lambda at: Is(1, at=at),
        lambda at: ForAll(Is(1, at=at)),
        lambda at: Exists(~Is(1, at=at)),
        lambda at: AtMostOne(~Is(1, at=at)),
    ):
        padded, alone = build([0, 1, 2]), build([0, 1])
        assert torch.allclose(
            truths(padded, logits, semantics, mask).prod(-1),
            truths(alone, logits[:, :2], semantics).prod(-1),
        )
        assert torch.equal(
            group_of(padded).violated(labels, {}), group_of(alone).violated(labels[..., :2], {})
        )


def test_draws_that_end_before_a_named_position_are_padded_there():
    group, labels = group_of(Is(1, at=[0, 4])), torch.tensor([[[1, 0], [0, 1]]])
    assert group.violated(labels, {}).tolist() == [[False, True]]
    assert group.log_prob(Draws(labels, lambda: -1.0 - labels)).tolist() == [[-2, -1]]

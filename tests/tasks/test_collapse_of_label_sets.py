"""When a model of sets of labels has collapsed, also where an honest one seldom passes 0.5."""

import pytest
import torch

from tests.internals import has_collapsed


def judged(chances, gold):
    return has_collapsed((chances > 0.5).long(), gold, lambda: chances)


def drawn(shares):
    """Gold labels, and the true probabilities from which they were drawn. None passes 0.5."""
    generator = torch.Generator().manual_seed(0)
    chances = 2 * torch.tensor(shares) * torch.rand(500, len(shares), generator=generator)
    return chances, torch.bernoulli(chances, generator=generator).long()


CHANCES, GOLD = drawn([0.24] + [0.03] * 40)


def test_collapse_is_saying_nothing_or_everything_or_dropping_a_main_label():
    gold = torch.tensor([[1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]] * 10)
    assert not judged(gold.float(), gold)
    for predicted in (gold * 0, gold * 0 + 1, gold * torch.tensor([1, 1, 0, 1])):
        assert judged(predicted.float(), gold)


def test_true_probabilities_of_sparse_labels_are_no_collapse_though_they_never_say_yes():
    assert CHANCES.max() < 0.5
    assert not judged(CHANCES, GOLD)


def test_where_labels_are_common_a_model_must_say_yes():
    assert judged(*drawn([0.24] * 20))


COLLAPSED = {
    "pushed down": CHANCES / 10,
    "main label pushed down": CHANCES * torch.tensor([0.1] + [1.0] * 40),
    "knows only the frequencies": GOLD.float().mean(0).expand_as(CHANCES),
    "unrelated to the input": CHANCES.roll(1, 0),
    "always yes": 0.6 + CHANCES / 2,
}


@pytest.mark.parametrize("name", COLLAPSED)
def test_a_model_of_sparse_labels_can_still_collapse(name):
    assert judged(COLLAPSED[name], GOLD)

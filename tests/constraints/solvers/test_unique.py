from itertools import product

import pytest
import torch

from tune_constraints.constraints import Factorised, UniqueLabels
from tune_constraints.core import InputError

CASES = [([1, 3, 5, 7], 9, 4), ([0], 2, 6), ([2, 0, 3], 5, 5), ([1, 2, 3], 4, 1)]


def brute_force(logits, unique):
    """Every obeying output of one example [N, C], and its log-probability."""
    length, classes = logits.shape
    every = product(range(classes), repeat=length)
    outputs = torch.tensor([y for y in every if all(y.count(label) < 2 for label in unique)])
    return outputs, logits.double().log_softmax(-1)[torch.arange(length), outputs].sum(-1)


def example(unique, classes, length, scale):
    torch.manual_seed(length)
    logits = torch.randn(12, length, classes)
    logits[..., unique] += 1
    return (logits * scale).requires_grad_(), torch.rand(12, length) < 0.8


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(("unique", "classes", "length"), CASES)
def test_probability_and_gradient_equal_brute_force(unique, classes, length, scale):
    logits, mask = example(unique, classes, length, scale)
    mask[:, 0] = True
    found = UniqueLabels(unique).log_probability(Factorised(logits, mask))
    rows = zip(logits, mask, strict=True)
    expected = torch.stack([brute_force(row[real], unique)[1].logsumexp(0) for row, real in rows])
    torch.testing.assert_close(found, expected.float())
    gradients = [torch.autograd.grad(value.sum(), logits)[0] for value in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(("unique", "classes", "length"), CASES)
def test_decoding_equals_brute_force(unique, classes, length, scale):
    logits, mask = example(unique, classes, length, scale)
    mask[:, -1] = True
    decoded = UniqueLabels(unique).decode(Factorised(logits, mask))
    assert (decoded[~mask] == -1).all()
    for found, row, real in zip(decoded, logits, mask, strict=True):
        outputs, scores = brute_force(row[real], unique)
        assert found[real].tolist() == outputs[scores.argmax()].tolist()


def test_a_long_certain_violation_stays_finite():
    logits = torch.full((1, 160, 3), -100.0)
    logits[..., 1] = 100
    solver, output = UniqueLabels([1]), Factorised(logits.requires_grad_())
    value = solver.log_probability(output)
    # One of 160 words keeps the label, and each of the others has two choices at e^-200.
    expected = torch.tensor(160.0).log() + 159 * (torch.tensor(2.0).log() - 200)
    torch.testing.assert_close(value[0], expected)
    assert torch.autograd.grad(value, logits)[0].isfinite().all()
    assert (solver.decode(output) == 1).sum() == 1


def test_too_many_labels_are_refused():
    with pytest.raises(InputError, match="1 to 10 labels, found 11"):
        UniqueLabels(range(11))

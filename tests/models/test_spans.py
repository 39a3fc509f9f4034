import pytest
import torch
from seqeval.metrics import f1_score
from seqeval.scheme import IOB2, Entities

from tune_constraints.models import Span, count_spans, list_spans

TAGS = ["I-B-X", "O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-B-X"]


def names(labels):
    return [[TAGS[label] for label in row if label >= 0] for row in labels.tolist()]


@pytest.mark.parametrize("seed", range(5))
def test_random_tags_agree_with_seqeval(seed):
    torch.manual_seed(seed)
    real = torch.arange(9) < torch.randint(1, 10, (200, 1))
    gold, noise = torch.randint(len(TAGS), (2, 200, 9))
    predicted = torch.where(torch.rand(200, 9) < 0.3, noise, gold)
    gold, predicted = gold.where(real, -1), predicted.where(real, -1)
    expected = f1_score(names(gold), names(predicted), mode="strict", scheme=IOB2)
    assert count_spans(predicted, gold, TAGS).f1 == pytest.approx(expected)
    entities = Entities(names(predicted), IOB2).entities
    assert list_spans(predicted, TAGS) == [[(e.tag, e.start, e.end) for e in r] for r in entities]


def test_an_i_without_a_b_opens_no_span():
    assert list_spans(torch.tensor([[3, 3, 2, 3, 5, 3]]), TAGS) == [[Span("PER", 2, 4)]]


def test_predictions_may_be_wider_or_narrower_than_the_gold():
    gold = torch.tensor([[2, 3, -1]])
    assert count_spans(torch.tensor([[2, 3, 3, 4]]), gold, TAGS) == (1, 1, 1)
    assert count_spans(torch.tensor([[2]]), gold, TAGS) == (1, 1, 0)


def test_collapse_is_under_a_tenth_of_the_gold_spans():
    gold, predicted = torch.full((20, 1), 2), torch.full((20, 1), 1)
    predicted[0] = 4
    assert count_spans(predicted, gold, TAGS).collapsed
    predicted[1] = 4
    assert not count_spans(predicted, gold, TAGS).collapsed

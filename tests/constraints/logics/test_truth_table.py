"""Looking outputs up gives what working the rules out does."""

from itertools import product

import pytest
import torch

from tune_constraints.constraints import AtMostOne, Group, Is, Rule


@pytest.mark.parametrize("width", [2, 4, 5])
def test_padding_unnamed_labels_and_unread_or_missing_positions(width):
    group = Group(
        [
            Rule("follows", Is(1, at=0) >> Is([0, 1], at=3)),
            Rule("once", AtMostOne(Is(0, at=[0, 1, 3]))),
        ]
    )
    rows = list(product([-1, 0, 1, 2, 7], repeat=width))
    expected = []
    for row in rows:
        first, second, _, last = (*row, -1, -1)[:4]
        read = first, second, last
        expected.append(
            [first == 1 and last not in (-1, label) for label in (0, 1)]
            + [label == 0 and read.count(0) > 1 for label in read]
        )
    labels = torch.tensor([rows])
    assert group._table(labels.device)
    assert group.violations(labels).tolist() == [expected]
    assert group.violated(labels, {}).tolist() == [list(map(any, expected))]


def test_rules_too_large_for_a_table_are_worked_out():
    group = Group([Rule("chain", Is(1, at=range(20)) >> Is(1, at=range(1, 21)))])
    labels = torch.tensor([[[0] * 20 + [1], [1] + [0] * 20]])
    assert group._table(labels.device) is None
    assert group.violated(labels, {}).tolist() == [[False, True]]

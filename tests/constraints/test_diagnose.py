import pytest
import torch

from tune_constraints.constraints import (
    EACH,
    AtMostOne,
    Exists,
    ForAll,
    Is,
    Rule,
    bio_rule,
    hierarchy_rule,
    parse_rule,
)

ANIMALS = ["animal", "dog", "cat", "plant"]
BIO = bio_rule(["O", "B-X", "I-X"])


@pytest.mark.parametrize(
    ("rule", "labels", "read"),
    [
        (BIO, [0, 1, 2, 0, -1], None),
        (BIO, [1, 2, 0, 2, 2], [2, 3]),
        (BIO, [2, 0, 0, -1, -1], [0]),
        (BIO, [1, 0, -1, 2, -1], [1, 3]),
        (hierarchy_rule([("animal", "dog"), ("animal", "cat")], ANIMALS), [0, 0, 1, 1], [0, 2]),
        (Rule("once", AtMostOne(Is([1, 2], at=EACH))), [1, 2, 0, 1, -1], [0, 3]),
        (Rule("some", Exists(Is(1, at=EACH))), [0, 2, -1], [0, 1]),
        (Rule("all", Is(1, at=0) >> ForAll(~Is(2, at=EACH))), [1, 0, 2, 0], [0, 2]),
        (Rule("far", Is(1, at=0) >> Is(1, at=5)), [1, 0], None),
        (parse_rule("exactly_one(dog, cat, plant)", ANIMALS, "multi_label"), [1, 1, 0, 1], [1, 3]),
        (parse_rule("exactly_one(dog, cat)", ANIMALS, "multi_label"), [1, 0, 0, 1], [1, 2]),
    ],
)
def test_a_broken_rule_names_the_positions_that_decided_it(rule, labels, read):
    violated, positions = rule.diagnose(torch.tensor([labels, labels]))
    assert violated.tolist() == [read is not None] * 2
    assert [row.nonzero()[:, 0].tolist() for row in positions] == [read or []] * 2

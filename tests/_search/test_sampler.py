"""The names under which TPE knows the ranges."""

from tune_constraints._planning import Domain
from tune_constraints._search._sampler import _range_names

RANGE, FIXED = Domain("log", (0.1, 1.0)), Domain("choice", (0.5,))


def test_ranges_that_never_meet_share_the_name_of_the_commonest():
    cells = [
        {"lr": RANGE, "step": RANGE},
        {"lr": RANGE, "weight": RANGE},
        {"lr": RANGE, "weight": RANGE, "decay": FIXED},
    ]
    assert _range_names(cells) == {"lr": "lr", "weight": "weight", "step": "weight"}


def test_the_ranges_of_one_cell_never_share_a_name():
    cells = [{"a": RANGE}, {"a": RANGE}, {"b": RANGE, "c": RANGE}, {"c": RANGE, "d": RANGE}]
    assert _range_names(cells) == {"a": "a", "c": "a", "b": "b", "d": "b"}

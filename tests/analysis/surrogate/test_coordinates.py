import pytest

from tests.internals import Coordinates, shared_names


def test_options_that_never_meet_share_the_name_of_the_commonest():
    cells = [["lr", "step"], ["lr", "weight"], ["lr", "weight"]]
    assert shared_names(cells) == {"lr": "lr", "weight": "weight", "step": "weight"}


def test_the_options_of_one_cell_never_share_a_name():
    cells = [["a"], ["a"], ["b", "c"], ["c", "d"]]
    assert shared_names(cells) == {"a": "a", "c": "a", "b": "b", "d": "b"}


def test_ranges_are_placed_by_their_own_ends_and_choices_apart():
    examples = [{"weight": w, "head": "mlp", "fixed": 3} for w in (0.1, 10)]
    examples += [{"dual_lr": rate, "head": 4} for rate in (0.001, 0.1)]
    points = Coordinates(examples).of([{"weight": 10**0.5, "head": 4}, {"dual_lr": 0.001}, {}])
    assert points.tolist() == [pytest.approx(row) for row in ([0.75, 0, 1], [0, 0, 0], [0.5, 0, 0])]


def test_evenly_spread_values_are_placed_evenly():
    examples = [{"dropout": value} for value in (0.001, 0.25, 0.5, 0.75, 1.0)]
    assert Coordinates(examples).of([{"dropout": 0.5}])[0, 0] == pytest.approx(0.5, abs=0.01)

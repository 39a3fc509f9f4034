"""`primal_dual` is searched only on request, and users' code cannot take its names."""

import pytest

from tests.sweeps import plan_and_load, toy_spec
from tune_constraints import InputError

CELL = {"loss": "soft", "exploration": "exhaustive"}
CODE = """
from tests.toy import Toy
from tune_constraints.algorithms import Static

class Task(Toy):
    class Options(Toy.Options):
        damping: float = 0.5
    model_options = ("damping",)

class Mine(Static):
    name = "primal_dual"
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    return tmp_path / "own.py"


def test_its_options_are_searched_in_its_cells_alone():
    space = CELL | {"integration": ["monotone", "primal_dual"], "target": {"log": [0.01, 0.1]}}
    plan, loaded = plan_and_load(toy_spec(space=space | {"damping": [0, 2]}))
    monotone, primal_dual = loaded.space.domains.values()
    assert monotone.keys() == {"lr", "dual_lr"}
    assert primal_dual.keys() == {"lr", "dual_lr", "target", "damping"}
    params = CELL | {"integration": "primal_dual", "target": 0.03, "damping": 2.0}
    options = plan.recipe.algorithm(params).integration.options
    assert (options.target, options.damping) == (0.03, 2.0)


def test_its_options_change_nothing_in_the_default_space():
    plain, given = (plan_and_load(toy_spec(space=space))[1].space for space in ({}, {"target": 1}))
    assert given.domains == plain.domains


def test_a_task_cannot_search_an_option_of_the_same_name(own):
    with pytest.raises(InputError, match="'damping' is also another option's name; rename it"):
        plan_and_load(toy_spec({"name": f"{own}:Task"}))


def test_a_class_cannot_have_the_same_name(own):
    with pytest.raises(InputError, match="'primal_dual', which is already taken"):
        plan_and_load(toy_spec(space={"integration": f"{own}:Mine"}))

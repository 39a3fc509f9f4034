"""By default small trials share a GPU, and no others do."""

import math
from contextlib import chdir

import pytest

from tests.gpu_cases import CASES, STORED
from tests.sweeps import plan_and_load, toy_spec
from tune_constraints._devices import Gpu, Survey
from tune_constraints._running import small_trial_bytes, trials_to_a_gpu

GIB = 2**30
SMALL = 3 * GIB


def size_of(spec):
    with chdir(STORED):
        plan, loaded = plan_and_load(spec)
    return small_trial_bytes(plan.recipe, loaded.data, loaded.space)


def node(gpus=1, memory=80, cpus=32, broken=0, exclusive=False):
    found = [Gpu(at, "GPU", memory * GIB, "broken" if at < broken else None) for at in range(gpus)]
    return Survey(tuple(found), exclusive), cpus


@pytest.mark.parametrize(
    ("case", "expected"), [("srl-bilstm", SMALL), ("ste", SMALL), ("tagging-finetuned", None)]
)
def test_heads_are_small_and_fine_tuned_models_are_not(case, expected):
    assert size_of({"task": CASES[case], "space": {"loss": ["none", "real"]}}) == expected


def test_the_largest_model_of_the_space_decides():
    assert size_of(toy_spec(space={"hidden": [8, 64]})) == SMALL
    assert size_of(toy_spec(space={"hidden": [8, 1_500_000]}, train={"batch_size": 1})) is None


def test_a_model_with_few_weights_and_large_activations_is_not_small():
    task = {"hidden": 4096, "size": 20_000}
    space = {"loss": "none"}
    assert size_of(toy_spec(task, space=space | {"batch_size": [8, 64]})) == SMALL
    assert size_of(toy_spec(task, space=space | {"batch_size": [8, 20_000]})) is None
    assert size_of(toy_spec(task, space=space, train={"eval_batch_size": 100_000})) is None


def test_a_trial_has_room_for_its_features(monkeypatch):
    monkeypatch.setattr("tune_constraints._running._sharing._SMALL_TRIAL", 1)
    with chdir(STORED):
        plan, loaded = plan_and_load({"task": CASES["tagging-mlp"], "space": {"loss": "none"}})
    found = small_trial_bytes(plan.recipe, loaded.data, loaded.space)
    assert found == 2 * loaded.data.shared["features"].nbytes


@pytest.mark.parametrize(
    ("sizes", "nodes", "at_once", "expected"),
    [
        ([SMALL], [node()], math.inf, 4),
        ([SMALL, None], [node()], math.inf, 1),
        ([SMALL, 30 * GIB], [node()], math.inf, 2),
        ([100 * GIB], [node()], math.inf, 1),
        ([SMALL], [node(), node(memory=8)], math.inf, 2),
        ([SMALL], [node(gpus=8, cpus=16)], math.inf, 2),  # Or four GPUs would take all the CPUs.
        ([SMALL], [node(gpus=8, cpus=4)], math.inf, 1),
        ([SMALL], [node(gpus=8)], 8, 1),
        ([SMALL], [node(gpus=8, broken=4)], 8, 2),
        ([SMALL], [node(gpus=2, broken=1, cpus=4)], math.inf, 2),
        ([SMALL], [node(exclusive=True)], math.inf, 1),
        ([SMALL], [], math.inf, 1),
    ],
)
def test_how_many_share(sizes, nodes, at_once, expected):
    assert trials_to_a_gpu(sizes, nodes, at_once) == expected

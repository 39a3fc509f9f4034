"""The device of the commands that train or encode in this process."""

import json

import pytest
from typer.testing import CliRunner

from tests.internals import app
from tests.stand_in_gpu import StandInGpu
from tests.sweeps import toy_spec, write_spec
from tune_constraints import InputError

TOO_OLD = "The NVIDIA driver on your system is too old"


def train(folder, *settings):
    path = write_spec(folder, toy_spec(train={"epochs": 1}))
    sets = [part for setting in settings for part in ("--set", setting)]
    result = CliRunner().invoke(app, ["train", str(path), *sets], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("settings", "uses_it"),
    [([], True), (["resources.gpus=0.5"], True), (["resources.gpus=0"], False)],
)
def test_train_uses_a_gpu_unless_told_not_to(tmp_path, settings, uses_it):
    with StandInGpu() as gpu:
        assert train(tmp_path, *settings)["epoch"] == 1
    assert bool(gpu.uploads) == uses_it


def test_train_refuses_a_request_for_a_gpu_that_cannot_be_used(tmp_path):
    with StandInGpu(fault=TOO_OLD):
        assert train(tmp_path)["epoch"] == 1
        with pytest.raises(InputError, match=f"resources.gpus is 1, .*{TOO_OLD}"):
            train(tmp_path, "resources.gpus=1")

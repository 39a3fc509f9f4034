"""`doctor` on this machine. tests/sweep/ray/test_gpus.py runs it on a cluster."""

import platform
import sys

import pytest
import torch
from typer.testing import CliRunner

from tests.internals import app
from tests.stand_in_gpu import StandInGpu
from tune_constraints.algorithms import ProjCon, built_in_values

TRAINED = f"trained {', '.join(built_in_values('integration'))} in"


def doctor(expect):
    """Each device's line, by the device."""
    result = CliRunner().invoke(app, ["doctor"], env={"RAY_ADDRESS": None}, catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return {line.split()[1]: line.strip() for line in result.output.splitlines()[1:-1]}


def test_it_trains_each_integration_on_each_device_without_ray(monkeypatch):
    for name in ("ray", "tune_constraints.sweep._ray"):
        monkeypatch.setitem(sys.modules, name, None)
    with StandInGpu() as gpu:
        lines = doctor(expect=0)
    assert list(lines) == ["cpu", "cuda:0"]
    assert all(line.startswith("ok") and TRAINED in line for line in lines.values())
    assert "Stand-in (16.0 GB)" in lines["cuda:0"]
    assert len(gpu.uploads) > 100


def test_a_gpu_that_cannot_be_used_fails():
    with StandInGpu(fault="The NVIDIA driver on your system is too old"):
        lines = doctor(expect=1)
    assert lines["cpu"].startswith("ok")
    assert lines["cuda:0"].startswith("FAILED") and "driver on your system" in lines["cuda:0"]


def test_an_integration_that_fails_is_named(monkeypatch):
    monkeypatch.setattr(ProjCon, "logs", lambda self: 1 / 0)
    assert "proj_con failed with ZeroDivisionError" in doctor(expect=1)["cpu"]


def test_a_mac_is_ready_to_train_on_its_cpu(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    lines = doctor(expect=0)
    assert TRAINED in lines["cpu"]
    assert "Apple's GPU is not supported" in lines["gpu"]


@pytest.mark.cuda
def test_real_gpus_pass():
    lines = doctor(expect=0)
    assert all(TRAINED in lines[f"cuda:{index}"] for index in range(torch.cuda.device_count()))

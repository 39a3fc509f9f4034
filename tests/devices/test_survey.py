"""A GPU counts only if a real operation works on it, and the CPU is never used in silence."""

import platform

import pytest
import torch

from tests.internals import check_gpu, default_device, survey
from tests.stand_in_gpu import StandInGpu
from tests.training.toy import trainer
from tune_constraints.devices import _gpus

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"
without_cuda = pytest.mark.skipif(torch.backends.cuda.is_built(), reason="torch has CUDA")


def forget():
    _gpus._warn_once.cache_clear()
    _gpus._compute_modes.cache_clear()


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    forget()
    yield
    forget()


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Put on the path a program that lists GPUs with the given compute modes."""

    def install(*modes):
        program = tmp_path / "nvidia-smi"
        program.write_text("#!/bin/sh\n" + "".join(f"echo {mode}\n" for mode in modes))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


def test_a_gpu_that_works_is_the_default(caplog):
    with StandInGpu():
        assert survey().usable_text() == "1 x Stand-in (16.0 GB)"
        assert trainer(device=None).device.type == "cuda"
    assert not caplog.text


def test_a_gpu_that_torch_sees_and_cannot_use_gives_way_with_one_warning(caplog):
    with StandInGpu(fault=f"{NO_KERNELS}\nCompile with TORCH_USE_CUDA_DSA."):
        assert torch.cuda.is_available()
        assert survey().problem_text() == f"GPU 0: {NO_KERNELS}"
        for _ in range(2):
            assert trainer(device=None).train_epoch()
    assert caplog.messages == [f"Using the CPU, as this machine's GPU cannot be used: {NO_KERNELS}"]


def test_a_gpu_that_others_have_filled_is_not_called_broken():
    with StandInGpu(fault="CUDA error: out of memory"):
        assert default_device().type == "cuda"


def test_a_gpu_that_computes_wrongly_is_not_used(monkeypatch):
    with StandInGpu():
        monkeypatch.setattr(torch, "ones", torch.zeros)
        assert check_gpu(0).problem == "a sum that should be 512 came out as 0.0"


def test_a_mac_says_that_it_uses_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert default_device().type == "cpu"
    assert "Apple's GPU is not supported" in caplog.text


@without_cuda
@pytest.mark.parametrize(("visible", "count"), [(None, 2), ("1", 1), ("", 0), ("-1", 0)])
def test_a_build_without_cuda_is_named_unless_the_gpus_were_hidden(
    nvidia_smi, monkeypatch, caplog, visible, count
):
    nvidia_smi("Default", "Default")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert len(survey().gpus) == count
    assert default_device().type == "cpu"
    assert ("built without CUDA" in caplog.text) == bool(count)


@pytest.mark.parametrize(("mode", "exclusive"), [("Default", False), ("Exclusive_Process", True)])
def test_a_gpu_that_admits_one_process_is_noticed(nvidia_smi, mode, exclusive):
    nvidia_smi(mode)
    with StandInGpu():
        assert survey().exclusive == exclusive


@pytest.mark.cuda
def test_a_real_gpu_passes():
    found = survey()
    assert len(found.usable) == torch.cuda.device_count()
    assert found.usable[0].memory > 10**9
    assert default_device().type == "cuda"

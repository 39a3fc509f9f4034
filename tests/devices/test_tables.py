"""Features stay on the GPU if they fit, and are otherwise copied a batch at a time."""

import gc

import numpy as np
import pytest
import torch

from tests.stand_in_gpu import StandInGpu
from tests.training.toy import Toy, soft, train, trainer
from tune_constraints.algorithms import Static
from tune_constraints.devices import _tensors
from tune_constraints.models import text_batch
from tune_constraints.training import Data

ROWS, WIDTH = 24, 16384
TABLE_BYTES = 4 * ROWS * WIDTH


class Wide(Toy):
    gpu_tables = ("features",)

    def model(self, info):
        return torch.nn.Sequential(torch.nn.Linear(WIDTH, 6), torch.nn.Unflatten(1, (3, 2)))

    def collate(self, rows, shared):
        return {**rows, "x": text_batch(rows["row"], shared)["features"]}


def new_data(seed=0):
    features = np.random.default_rng(seed).normal(0, 0.01, (ROWS, WIDTH)).astype(np.float32)
    split = {"row": np.arange(ROWS), "y": (features[:, :3] > 0).astype(np.int64)}
    return Data(split, split, shared={"features": features})


def weights_after_an_epoch(data, device="cuda"):
    return train(trainer(soft(Static()), Wide(), data, device=device), 1).cpu()


def copies_of(gpu, rows):
    return [upload for upload in gpu.uploads if upload.shape == (rows, WIDTH)]


def test_trials_on_one_data_share_one_copy_which_goes_with_the_data():
    data = new_data()
    with StandInGpu() as gpu:
        found = [weights_after_an_epoch(data) for _ in range(3)]
        assert len(copies_of(gpu, ROWS)) == 1 and not copies_of(gpu, 8)
        assert torch.equal(found[2], weights_after_an_epoch(data, "cpu"))
        assert not torch.equal(found[0], weights_after_an_epoch(new_data(seed=1)))
        gc.collect()
        before = torch.cuda.mem_get_info()[0]
        del data
        gc.collect()
        assert torch.cuda.mem_get_info()[0] - before == TABLE_BYTES


@pytest.mark.parametrize(("memory", "share"), [(1.9 * TABLE_BYTES, 1), (7 * TABLE_BYTES, 0.25)])
def test_a_table_that_does_not_fit_is_copied_by_the_batch_without_a_wait(
    monkeypatch, memory, share
):
    monkeypatch.setattr(_tensors, "_gpu_share", share)
    data = new_data()
    with StandInGpu(memory) as gpu:
        run = trainer(soft(Static()), Wide(), data, device="cuda")
        run.train_epoch()
        assert not copies_of(gpu, ROWS)
        gpu.clear()
        waits = []
        run.train_epoch(lambda step, steps: waits.extend(gpu.waits))
        assert not waits
        assert len(copies_of(gpu, 8)) == 3
        found = train(run, 0).cpu()
    assert torch.equal(found, train(trainer(soft(Static()), Wide(), data), 2))


@pytest.mark.cuda
@pytest.mark.parametrize("share", [1, 0])
def test_a_real_gpu_trains_as_the_cpu_does_with_its_table_or_without(monkeypatch, share):
    monkeypatch.setattr(_tensors, "_gpu_share", share)
    data = new_data()
    expected = trainer(soft(Static()), Wide(), data).train_epoch()
    found = trainer(soft(Static()), Wide(), data, device="cuda").train_epoch()
    assert found == pytest.approx(expected, rel=1e-3)
    assert any(key[0] == id(data.shared["features"]) for key in _tensors._copies) == share

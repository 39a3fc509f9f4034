"""Two DDP processes train as one does on the whole batch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.adapters.runs import FRAMEWORKS
from tests.adapters.two_processes import CASES, train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """The processes meet through a file, so no store listens on a port. Gloo uses loopback."""
    folder = tmp_path_factory.mktemp("ddp")
    shared = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    processes = []
    for rank in "01":
        with (folder / f"{rank}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.adapters.two_processes", folder, rank],
                cwd=Path(__file__).parents[2],
                env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
                stdout=log,
                stderr=log,
            )
        processes.append(process)
    try:
        for rank, process in enumerate(processes):
            assert process.wait(600) == 0, (folder / f"{rank}.log").read_text()[-4000:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("case", CASES)
def test_two_processes_equal_one_with_the_whole_batch(ranks, framework, case, tmp_path):
    first, second = (found[framework, case] for found in ranks)
    alone = train(framework, case, tmp_path, 1)
    tolerance = 2e-3 if "overflow" in case else 1e-5
    assert torch.equal(first["weights"], second["weights"])
    assert float((first["weights"] - alone["weights"]).abs().max()) < tolerance
    assert first["logs"] == [pytest.approx(logs, rel=10 * tolerance) for logs in alone["logs"]]
    assert first["scale"] == second["scale"] == alone["scale"]
    assert ("overflow" in case) == (first["scale"] < 256)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_step_starts_from_the_first_processs_buffers(ranks, framework):
    """A step has four forward passes."""
    first, second = (found[framework, "static-rare"]["buffers"] for found in ranks)
    assert first[::4] == second[::4]
    assert first[1::4] != second[1::4]


def test_a_trainer_refuses_a_static_graph_and_fsdp(ranks):
    for found in ranks:
        assert "Set static_graph to False" in found["static_graph"]
        assert "cannot run under FSDP" in found["fsdp"]

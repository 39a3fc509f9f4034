"""Sweeps on a real cluster of several nodes with logical GPUs, all on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.internals import SweepFolder
from tests.local_cluster import local_cluster
from tests.sweeps import (
    TOY,
    command,
    plan_and_load,
    results_of,
    run_alone,
    start,
    toy_spec,
    trials,
    wait_until,
    write_spec,
)
from tune_constraints import export_model, load_model

pytestmark = pytest.mark.slow

AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
}


@pytest.fixture(scope="module")
def s3():
    """A storage URI on an S3-compatible server of our own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            for name, value in AWS.items():
                patch.setenv(name, value)
            from pyarrow import fs

            def listening():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            wait_until(listening, process)
            options = f"scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"
            filesystem, _ = fs.FileSystem.from_uri(
                f"s3://bucket?{options}&allow_bucket_creation=true"
            )
            filesystem.create_dir("bucket")
            yield f"s3://bucket/sweeps?{options}"
        finally:
            process.terminate()


def test_a_sweep_spreads_over_nodes_shares_gpus_and_outlives_a_node(tmp_path, s3):
    """Three nodes. The third joins mid-sweep, the second is killed, and checkpoints go to S3."""
    (tmp_path / "mine.py").write_text(Path(TOY.rpartition(":")[0]).read_text())
    task = {"name": "mine.py:Toy", "pause": 0.25, "scratch": str(tmp_path)}
    spec = toy_spec(task, storage=s3, scheduler={"name": "none"})
    spec["resources"] = {"gpus": 0.5, "cohort": 1}
    spec |= {"search": {"trials": 1000}, "train": {"epochs": 6, "batch_size": 32}}
    path, out = write_spec(tmp_path, spec), tmp_path / "out"

    def running_on(node):
        return [r for r in trials(out) if r.node == node and not r.finished and r.epochs <= 2]

    with local_cluster(**AWS) as cluster:
        cluster.add(num_cpus=0)
        doomed = cluster.add(num_cpus=4, num_gpus=1)
        run = "run", path, "--out", out
        with start(*run, "--address", cluster.address, env=cluster.env) as process:
            try:
                wait_until(lambda: len(running_on(doomed)) == 2, process)  # Two on one GPU.
                (tmp_path / "mine.py").rename(tmp_path / "away.py")  # No worker reads it from disk.
                assert sum(not record.finished for record in trials(out)) <= 2
                late = cluster.add(num_cpus=1, num_gpus=1)
                wait_until(lambda: running_on(late) and running_on(doomed), process)
                cluster.kill(1)
                lost = [r.trial for r in trials(out) if r.node == doomed and not r.finished]
                wait_until(lambda: all(r.finished for r in trials(out) if r.trial in lost), process)
                process.send_signal(2)
                _, err = process.communicate(timeout=60)
            finally:
                process.kill()
        assert process.returncode == 130
        assert "lost its worker" in err
        (tmp_path / "away.py").rename(tmp_path / "mine.py")
        count = len(trials(out)) + 1
        command(
            *run,
            "--set",
            f"search.trials={count}",
            env=cluster.env | {"RAY_ADDRESS": cluster.address},
        )

    records = trials(out)
    assert [record.status for record in records] == ["completed"] * count
    assert {record.node for record in records} == {doomed, late}
    moved = [record for record in records if record.trial in lost]
    assert any(len({epoch["pid"] for epoch in record.history}) > 1 for record in moved)
    plan, loaded = plan_and_load(toy_spec(train=spec["train"]))
    for record in records:
        assert results_of(record) == results_of(run_alone(plan, loaded.data, record))
    assert {line.split()[1] for line in (tmp_path / "evaluations").read_text().splitlines()} == {
        "0"
    }
    folder = SweepFolder(out)
    assert len(folder.checkpoints(folder.manifest()).names()) == 2 * count  # Weights and state.
    assert not (out / "checkpoints").exists()
    assert load_model(export_model(out, tmp_path / "model")).test["performance"] > 0.5


CHECKS = """
import json, logging, os, sys, tempfile, time, ray, torch
from tune_constraints import InputError
from tune_constraints.core._spec import Resources
from tune_constraints.store._checkpoints import CheckpointStore
from tune_constraints.sweep._ray._cluster import TrialResources, wait_for_room
from tune_constraints.sweep._ray._gpus import GpuWatch
from tune_constraints.sweep._ray._nodes import NodeWatch
from tune_constraints.sweep._ray._runtime import Runtime
from tune_constraints.sweep._ray._encoding import ClusterMap
from tune_constraints.sweep._ray._stacks import fetch_stacks
from tune_constraints.sweep._triage import Place

def say(value):
    print(json.dumps(value), flush=True)

def check(cpus, location, modules=()):
    try:
        wanted = TrialResources(cpus, 0)
        with NodeWatch(wanted, CheckpointStore(location), list(modules), check=True):
            say("fine")
    except InputError as error:
        say(str(error))

with Runtime(sys.argv[1]) as runtime:
    runtime.connect()
    shared = tempfile.mkdtemp(dir=".")
    check(1, os.path.abspath(shared))
    check(1, "/proc/self/cwd/" + os.path.basename(shared))  # Another folder in each process.
    check(1, os.path.abspath(shared), ["not_installed"])
    for cpus in (2, 3):
        input()
        check(cpus, os.path.abspath(shared))
    with open("stacks.txt", "w") as file:
        file.write("in train\\nExtension modules: torch")
    say([fetch_stacks(node["NodeID"], os.path.abspath(file.name)) for node in ray.nodes()])

    handler = logging.Handler()
    handler.emit = lambda record: say(record.getMessage())
    logging.getLogger("tune_constraints").addHandler(handler)
    logging.getLogger("tune_constraints").setLevel("INFO")
    torch.cuda.is_available = lambda: False
    meeting = os.path.abspath(tempfile.mkdtemp(dir="."))

    def job(shard):
        gpu, deadline = os.environ["CUDA_VISIBLE_DEVICES"], time.monotonic() + 30
        open(os.path.join(meeting, gpu), "w").close()
        while len(os.listdir(meeting)) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        return [shard, gpu]

    gpus = GpuWatch(Resources(gpus=1, wait_for_nodes=120))
    say(list(ClusterMap(runtime, gpus)(job, list(range(6)))))

    (node,) = [node for node in ray.nodes() if node["Resources"].get("GPU")]
    broken = {Place(node["NodeID"], "host", "0")}
    with NodeWatch(TrialResources(1, 1), CheckpointStore(meeting), [], False, broken) as nodes:
        try:
            nodes.check_room()
        except InputError as error:
            say(str(error))
"""


def test_nodes_are_checked_a_node_is_awaited_and_encoding_is_sharded(tmp_path):
    older, broken = tmp_path / "older" / "tune_constraints-0.0.1.dist-info", tmp_path / "broken"
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Name: tune-constraints\nVersion: 0.0.1\n")
    broken.mkdir()
    (broken / "sitecustomize.py").write_text("import sys; sys.modules['tune_constraints'] = None")
    with local_cluster() as cluster:
        cluster.add(num_cpus=1)
        with subprocess.Popen(
            [sys.executable, "-c", CHECKS, cluster.address],
            env=os.environ | cluster.env,
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as driver:

            def answer(after_adding=None):
                if after_adding:
                    cluster.add(**after_adding)
                    print(file=driver.stdin, flush=True)
                return json.loads(driver.stdout.readline())

            try:
                assert answer() == "fine"
                assert "does not see what the driver wrote" in answer()
                assert "lacks the module not_installed" in answer()
                node = {"num_cpus": 2, "env": {"PYTHONPATH": str(older.parent)}}
                assert "has tune-constraints 0.0.1, and the driver has" in answer(node)
                node = {"num_cpus": 3, "env": {"PYTHONPATH": str(broken)}}
                assert "cannot import tune-constraints" in answer(node)
                assert answer() == ["in train"] * 3  # Also from the node that lacks the package.
                assert "Waiting for a node with 1 CPU and 1 GPU" in answer()
                cluster.add(num_cpus=1, num_gpus=2)
                while isinstance(shards := answer(), str):
                    pass
                assert [shard for shard, _ in shards] == list(range(6))
                assert {gpu for _, gpu in shards} == {"0", "1"}
                assert "off GPU 0 of host would take all the CPUs" in answer()
                assert driver.wait(30) == 0
            finally:
                driver.kill()


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        path = write_spec(tmp_path, toy_spec())
        _, err = command("run", path, "--out", tmp_path / "out", "--address", address, expect=2)
    assert f"no Ray cluster answers at {address}" in err

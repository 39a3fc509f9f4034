"""Sweeps under Ray's real autoscaler, whose nodes are processes on loopback."""

from pathlib import Path

import pytest

from tests.local_cluster import autoscaling_cluster
from tests.sweeps import start, toy_spec, trials, wait_until, write_spec

pytestmark = pytest.mark.slow

TROUBLED = f"{Path(__file__).with_name('troubled.py')}:Troubled"
MOST = 3


def test_a_cluster_grows_from_no_workers_to_its_limit_and_shrinks_again(tmp_path):
    """Beside it, a sweep that no kind of node fits is refused."""
    task = {"name": TROUBLED, "scratch": str(tmp_path)}
    path = write_spec(tmp_path, toy_spec(task, scheduler={"name": "none"}))
    out, refused_out = tmp_path / "out", tmp_path / "refused"
    (tmp_path / "hold").touch()

    def workers():
        return [path.name.removeprefix("worker-") for path in tmp_path.glob("worker-*")]

    with autoscaling_cluster({"CPU": 1, "GPU": 1}, MOST, idle_seconds=5) as cluster:
        run = "run", path, "--address", cluster.address, "--out"
        assert cluster.size() == 1
        with (
            start(*run, out, env=cluster.env) as process,
            start(*run, refused_out, "--set", "resources.cpus=2", env=cluster.env) as too_large,
        ):
            try:
                wait_until(lambda: len(workers()) == MOST, process)
                assert cluster.size() == 1 + MOST
                assert len(trials(out)) == MOST  # None was proposed just to make it grow.
                for pid in workers()[1:]:
                    (tmp_path / f"pass-{pid}").touch()
                wait_until(lambda: sum(record.finished for record in trials(out)) == 7, process)
                wait_until(lambda: cluster.size() < 1 + MOST, process)  # While the last trial runs.
                (tmp_path / "hold").unlink()
                _, err = process.communicate(timeout=180)
                _, refusal = too_large.communicate(timeout=180)
            finally:
                process.kill()
                too_large.kill()
        assert process.returncode == 0, err
        wait_until(lambda: cluster.size() == 1)

    assert "Waiting for the autoscaler to add a node with 1 CPU and 1 GPU" in err
    assert [record.status for record in trials(out)] == ["completed"] * 8
    gpus = {line.split()[1] for line in (tmp_path / "evaluations").read_text().splitlines()}
    assert gpus == {"0"}  # The sweep file asks for none, and there were none at first.
    assert too_large.returncode == 2, refusal
    assert "a trial needs 2 CPU" in refusal
    assert "No autoscaler added one when asked" in refusal
    assert not trials(refused_out)

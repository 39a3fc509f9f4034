"""Drivers and workers that die, with real processes."""

import shutil
from contextlib import suppress

import psutil
import pytest

from tests.fault_run import fault_run
from tests.sweeps import command, start, toy_spec, trials, wait_until, write_spec

pytestmark = pytest.mark.slow


def test_a_killed_driver_loses_and_repeats_nothing(tmp_path):
    assert fault_run(tmp_path, kills=2, seed=1)["resumed mid-trial"] > 0


def test_sigterm_while_ray_starts_is_an_interruption(tmp_path):
    with start("run", write_spec(tmp_path, toy_spec()), "--out", tmp_path / "out") as process:

        def ray_is_starting():
            with suppress(psutil.NoSuchProcess):
                return "gcs_server" in [c.name() for c in psutil.Process(process.pid).children()]

        wait_until(ray_is_starting, process)
        process.terminate()
        assert process.wait(60) == 130


def test_more_gpus_than_exist_are_refused_at_once(tmp_path):
    path = write_spec(tmp_path, toy_spec(resources={"gpus": 1}))
    _, err = command(
        "run", path, "--out", tmp_path / "out", expect=2, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert "a trial needs 1 CPU and 1 GPU on one node" in err
    assert not trials(tmp_path / "out")


def test_the_time_limit_stops_cleanly(tmp_path):
    spec = toy_spec({"pause": 600}, search={"time_limit": "10s", "concurrency": 1})
    _, err = command("run", write_spec(tmp_path, spec), "--out", tmp_path / "out", expect=1)
    assert "time_limit was reached" in err
    assert [record.status for record in trials(tmp_path / "out")] == ["unfinished"]


def test_a_driver_stops_when_its_folder_is_deleted(tmp_path):
    spec = toy_spec({"pause": 600, "scratch": str(tmp_path)}, search={"concurrency": 1})
    with start("run", write_spec(tmp_path, spec), "--out", tmp_path / "out") as process:
        try:
            wait_until((tmp_path / "evaluations").exists, process)
            shutil.rmtree(tmp_path / "out")
            _, err = process.communicate(timeout=120)
        finally:
            process.terminate()
    assert process.returncode == 1
    assert "was deleted, moved or replaced" in err
    assert not (tmp_path / "out").exists()

"""Real sweeps with a GPU that fails every trial, and with trials that hang or crash."""

import re
from pathlib import Path

import pytest

from tests.local_cluster import local_cluster
from tests.sweeps import (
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
from tune_constraints import load_results

pytestmark = pytest.mark.slow

TROUBLED = f"{Path(__file__).with_name('troubled.py')}:Troubled"


def test_a_gpu_that_fails_every_trial_is_named_and_costs_none(tmp_path):
    """The trials of `proj_con` fail anywhere, and must not cost the good GPU."""
    space = toy_spec()["space"] | {"when": {"proj_con": {"trouble": "raise"}}}
    task = {"name": TROUBLED, "bad_gpu": "0", "scratch": str(tmp_path)}
    cell = {"loss": "soft", "exploration": "exhaustive"}
    sound = [cell | {"integration": "static", "lr": lr} for lr in (0.01, 0.02, 0.03, 0.04)]
    search = {"trials": 16, "start_with": [*sound, cell | {"integration": "proj_con"}]}
    spec = toy_spec(task, space=space, search=search, resources={"gpus": 1})
    out = tmp_path / "out"
    # The good GPU waits, or it could finish the sweep before the bad one's worker has started.
    (tmp_path / "hold").touch()
    with local_cluster() as cluster:
        node = cluster.add(num_cpus=2, num_gpus=2)
        run = "run", write_spec(tmp_path, spec), "--out", out, "--address", cluster.address
        with start(*run, env=cluster.env | {"CUDA_VISIBLE_DEVICES": ""}) as process:
            try:
                wait_until(lambda: len(trials(out)) >= len(sound), process)
                (tmp_path / "hold").unlink()
                _, err = process.communicate(timeout=300)
            finally:
                process.kill()

    assert process.returncode == 0, err
    assert re.findall(r"no longer uses (.*?):", err) == [f"GPU 0 of {node}"]
    assert "uncorrectable ECC error" in err
    results = load_results(out)
    failed = results["integration"] == "proj_con"
    assert len(results) == 16
    assert set(results.loc[failed, "error"]) == {"RuntimeError: the toy is broken"}
    assert set(results.loc[~failed, "status"]) <= {"completed", "pruned"}
    assert set(results["node"]) == {node}
    plan, loaded = plan_and_load(toy_spec(space=space))
    for record in trials(out):
        if record.history:
            assert results_of(record) == results_of(run_alone(plan, loaded.data, record))


def test_a_hung_trial_is_ended_a_segfault_is_named_and_the_sweep_goes_on(tmp_path):
    space = {"loss": "none", "trouble": ["none", "hang", "segfault"], "lr": 0.01}
    first = [{"trouble": "hang"}, {"trouble": "segfault"}]
    search = {"algorithm": "grid", "start_with": first, "trial_time_limit": "20s", "concurrency": 2}
    path = write_spec(tmp_path, toy_spec({"name": TROUBLED}, space=space, search=search))
    _, err = command("run", path, "--out", tmp_path / "out", env={"CUDA_VISIBLE_DEVICES": ""})

    hung, crashed, fine = trials(tmp_path / "out")
    assert (hung.status, crashed.status, fine.status) == ("failed", "failed", "completed")
    assert hung.error == "it ran longer than search.trial_time_limit, 20 s"
    assert "in wait_for_ever" in hung.traceback
    assert crashed.error == "its worker died 4 times in a row (segmentation fault)"
    assert "in read_address_zero" in crashed.traceback
    assert "memory" not in err, err
    assert hung.device == crashed.device == fine.device == "cpu"
    assert hung.node == crashed.node == fine.node

"""An ablation on the embedded runtime, with real Ray."""

import os
import signal

import pytest

from tests.internals import SweepFolder, status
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
from tune_constraints import InputError
from tune_constraints.sweep import TunePieces

SIZES = [32, 48]


@pytest.mark.slow
def test_conditions_share_a_worker_and_survive_a_kill(tmp_path):
    blocks = {"search": {"trials": 2, "concurrency": 1}, "scheduler": {"name": "none"}}
    spec = toy_spec({"pause": 0.2}, ablate={"task.size": SIZES}, tensorboard=True, **blocks)
    out = tmp_path / "out"
    with start("run", write_spec(tmp_path, spec), "--out", out) as process:
        try:
            wait_until(lambda: any(record.epochs for record in trials(out)), process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    before = trials(out)
    assert not trials(out / "c1")
    _, err = command("run", out, "--out", out)
    assert "[4/4] c1/t0001" in err
    assert trials(out)[0].history[0] == before[0].history[0]  # Its `seconds` show no rerun.
    assert len({record.history[-1]["pid"] for record in trials(out)[1:]}) == 1
    assert len(list(out.glob("tensorboard/c[01]/t000[01]-*"))) == 4
    for name, size in zip(["c0", "c1"], SIZES, strict=True):
        plan, loaded = plan_and_load(toy_spec({"size": size}, **blocks))
        assert [record.status for record in trials(out / name)] == ["completed"] * 2
        for record in trials(out / name):
            assert results_of(record) == results_of(run_alone(plan, loaded.data, record))


@pytest.mark.slow
def test_status_hears_of_a_long_epoch_from_its_worker(tmp_path, capsys):
    blocks = {"search": {"trials": 1}, "train": {"batch_size": 1}}
    spec, out = toy_spec(ablate={"task.size": [100_000]}, **blocks), tmp_path / "out"
    with start("run", write_spec(tmp_path, spec), "--out", out) as process:
        try:
            wait_until(lambda: out.exists() and SweepFolder(out).progress().epochs, process)
            status(out)
        finally:
            process.terminate()
    printed = capsys.readouterr().out
    assert "Time left: about" in printed
    assert " of 100,000 in epoch 1" in printed


def test_tune_pieces_refuses_an_ablation():
    with pytest.raises(InputError, match="`ablate` asks for one in each condition"):
        TunePieces(toy_spec(ablate={"task.size": SIZES}))

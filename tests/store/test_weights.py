"""Weights are used only if the ledger knows them, and only a folder's own driver writes there."""

import pickle
import shutil

import pytest

from tests.internals import SweepFolder, TrialRun, close_sweep, weights_of
from tests.sweeps import TOY, open_for_a_run, plan_and_load, results_of, sweep_in_process
from tests.trial.changes.own_task import as_first_release, small_spec
from tune_constraints import InputError, SweepError, export_model, load_model


def zero_the_weights(path):
    """Leave a well-formed file, in which only the model's numbers are wrong."""
    from safetensors.torch import load, save

    tensors = load(path.read_bytes())
    for name, tensor in tensors.items():
        if name.endswith(("weight", "bias")):
            tensor.zero_()
    path.write_bytes(save(tensors))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize("damaged", [False, True])
def test_an_epochs_checkpoint_is_used_only_if_it_is_intact(tmp_path, damaged, first_release):
    spec, out = small_spec(TOY, train={"epochs": 3}), tmp_path / "out"
    (expected,) = sweep_in_process(tmp_path / "whole", spec)
    (before,) = sweep_in_process(out, spec, epochs=2)
    if first_release:
        as_first_release(out)
    if damaged:
        zero_the_weights(*out.glob("checkpoints/*.epoch2.*"))
    (record,) = sweep_in_process(out, spec)
    assert results_of(record) == results_of(expected)
    if not damaged:
        assert record.history[:2] == before.history  # Their `seconds` show they did not run again.


@pytest.mark.parametrize("damaged", [False, True])
def test_a_first_stage_is_shared_only_if_it_is_intact(tmp_path, damaged):
    train = {"epochs": 2, "warmup_epochs": 1, "warmup_lr": 0.1}
    spec, out = small_spec(TOY, trials=3, train=train), tmp_path / "out"
    expected = sweep_in_process(tmp_path / "whole", spec)[0]
    sweep_in_process(out, spec, epochs=2)
    if damaged:
        zero_the_weights(*out.glob("checkpoints/*.stage.*"))
    _, *later = sweep_in_process(out, spec)
    assert [record.history[0]["seconds"] == 0 for record in later] == [not damaged, True]
    plan, loaded = plan_and_load(spec)
    for record in later:
        alone = TrialRun(plan.recipe, loaded.data, record.params, record.seed)
        losses = [alone.advance()["metrics"]["train_loss"] for _ in range(2)]
        assert [metrics["train_loss"] for metrics in record.history] == losses
        assert results_of(record)[0] == results_of(expected)[0]


def test_damaged_or_swapped_weights_are_neither_exported_nor_loaded(tmp_path):
    out = tmp_path / "out"
    records = sweep_in_process(out, small_spec(TOY, trials=2))
    model = export_model(out, tmp_path / "model", trial=0)
    first, second = (out / "checkpoints" / weights_of(r) for r in records)
    shutil.copy(first, second)
    zero_the_weights(first)
    for record in records:
        with pytest.raises(InputError, match=f"weights of trial {record.trial} are damaged"):
            export_model(out, tmp_path / "again", trial=record.trial)
    zero_the_weights(model / "weights.safetensors")
    with pytest.raises(InputError, match=r"weights\.safetensors has the checksum"):
        load_model(model)


def test_weights_that_cannot_be_checked_are_exported_with_a_warning(tmp_path, caplog):
    sweep_in_process(tmp_path / "out", small_spec(TOY))
    as_first_release(tmp_path / "out")
    load_model(export_model(tmp_path / "out", tmp_path / "model"))
    assert "no checksum of the weights of trial t0000" in caplog.text


@pytest.mark.parametrize("replaced", [False, True])
def test_a_driver_whose_folder_is_gone_stops_and_its_workers_write_nothing(tmp_path, replaced):
    plan, out = plan_and_load(small_spec(TOY))[0], tmp_path / "out"
    folder = SweepFolder(out)
    with folder.drive() as ledger:
        loaded, search, store = open_for_a_run(plan, folder, ledger)
        record = ledger.start(search.propose(), 0, "search")
        sent = pickle.loads(pickle.dumps(store))
        worker = TrialRun(plan.recipe, loaded.data, record.params, 0, store=sent)
        shutil.rmtree(out)
        if replaced:
            (new,) = sweep_in_process(out, small_spec({"name": TOY, "size": 32}))
            assert new.config == record.config
        before = files_of(tmp_path)
        for action in (
            worker.step,
            lambda: sent.delete(weights_of(record)),
            lambda: ledger.report(record.trial, status="pruned"),
            lambda: close_sweep(folder, ledger, store, 1),
        ):
            with pytest.raises(SweepError, match="deleted, moved or replaced"):
                action()
    assert files_of(tmp_path) == before
    assert out.exists() == replaced

"""Checkpoints hold what training changes, and exports are whole all the same."""

import pytest
import torch
from safetensors.torch import load, load_file

from tests.internals import Packed, TrialRun, pack
from tests.sweeps import plan_and_load, results_of, sweep_in_process
from tests.trial.changes.own_task import small_spec, write_task
from tune_constraints import InputError, export_model, load_model

ADAPTED = """
    class Options(Toy.Options):
        unseeded: bool = False

    def load(self, context):
        data = super().load(context)
        table = torch.randn(600, 600, generator=torch.Generator().manual_seed(1)) / 25
        return Data(*data.splits.values(), shared={"table": table})

    def performance(self, predictions):
        return 0.0

    def model(self, info):
        return Adapted(self.options.unseeded)

    def initialise(self, model, shared):
        model.pretrained.weight.data.copy_(shared["table"])


class Adapted(nn.Module):
    def __init__(self, unseeded):
        super().__init__()
        self.drawn, self.norm = nn.Linear(2, 600), nn.BatchNorm1d(600)
        self.pretrained, self.again = (nn.Linear(600, 600, bias=False) for _ in range(2))
        self.again.weight = self.pretrained.weight
        self.average = nn.Parameter(torch.zeros(4))
        self.register_buffer("late", torch.zeros(()))
        self.requires_grad_(False)
        self.head, self.tied = nn.Linear(600, 4), nn.Linear(600, 4)
        self.tied.weight = self.head.weight
        if unseeded:
            self.drawn.weight += int.from_bytes(os.urandom(3)) / 2**24

    def forward(self, x):
        hidden = self.again(self.pretrained(self.norm(self.drawn(x))))
        if self.training:
            self.average.data.lerp_(self.head.bias.data, 0.5)
            self.late += self.norm.num_batches_tracked > 3
        return (self.head(hidden) + self.tied(hidden) + self.average).unflatten(1, (2, 2))
"""
CHANGED = {
    *("head.weight", "head.bias", "tied.bias", "average"),
    *("norm.running_mean", "norm.running_var", "norm.num_batches_tracked"),
}


def adapted(folder, trials=1, task=None, **train):
    task = {"name": write_task(folder, ADAPTED), **(task or {})}
    return small_spec(task, trials, train={"epochs": 3, **train})


def assert_exported_as_trained(spec, out, record, epochs):
    plan, loaded = plan_and_load(spec)
    trainer = plan.recipe.trainer(loaded.data, record.params, record.seed, "cpu")
    for _ in range(epochs):
        trainer.train_epoch()
    export = export_model(out, out.parent / record.trial, trial=record.trial)
    for found in load_file(export / "weights.safetensors"), load_model(export).model.state_dict():
        torch.testing.assert_close(dict(found), dict(trainer.model.state_dict()), atol=0, rtol=0)


def test_frozen_weights_are_stored_once_and_the_export_is_whole(tmp_path):
    spec, out = adapted(tmp_path, 3), tmp_path / "out"
    records = sweep_in_process(out, spec)
    for path in out.glob("checkpoints/*.model.*"):
        assert load_file(path).keys() == CHANGED | {"__notes__"}
    (frozen,) = out.glob("checkpoints/*.frozen.*")
    assert 1 < frozen.stat().st_size / (4 * 600 * 600) < 1.1
    assert_exported_as_trained(spec, out, records[2], 3)
    frozen.write_bytes(frozen.read_bytes()[:-1] + b"\x01")
    with pytest.raises(InputError, match=f"t0001 are damaged or were replaced: {frozen.name}"):
        export_model(out, tmp_path / "damaged", trial=1)


def test_a_trial_continues_from_what_changed(tmp_path):
    spec, out = adapted(tmp_path), tmp_path / "out"
    (before,) = sweep_in_process(out, spec, epochs=2)
    assert max(path.stat().st_size for path in out.glob("checkpoints/*")) < 50_000
    (record,) = sweep_in_process(out, spec)
    assert record.history[:2] == before.history
    assert results_of(record) == results_of(sweep_in_process(tmp_path / "whole", spec)[0])


def test_a_trial_whose_frozen_weights_come_out_differently_starts_over(tmp_path):
    spec, out = adapted(tmp_path, task={"unseeded": True}), tmp_path / "out"
    (before,) = sweep_in_process(out, spec, epochs=2)
    (record,) = sweep_in_process(out, spec)
    assert record.status == "completed"
    assert record.history[0]["train_loss"] != before.history[0]["train_loss"]


def test_a_buffer_that_first_changes_after_the_selected_epoch_goes_back_too(tmp_path):
    spec, out = adapted(tmp_path, select="best", epochs=4), tmp_path / "out"
    (record,) = sweep_in_process(out, spec)
    assert record.selected_epoch == 1  # No epoch scores higher.
    assert_exported_as_trained(spec, out, record, record.selected_epoch)


def test_a_whole_checkpoint_of_an_earlier_release_continues(tmp_path):
    plan, loaded = plan_and_load(adapted(tmp_path))
    first, second = (TrialRun(plan.recipe, loaded.data, {"loss": "none"}, 0) for _ in range(2))
    metrics = first.advance()["metrics"]
    second.resume(pack(first.trainer.state_dict(), [metrics]), 1)
    assert second.advance()["metrics"]["train_loss"] == first.advance()["metrics"]["train_loss"]


def test_the_library_reads_what_is_written_in_parts():
    values = torch.arange(24.0).view(1, 2, 3, 4)
    tensors = {
        "flags": values > 5,
        "half": values.bfloat16(),
        "channels_last": values.contiguous(memory_format=torch.channels_last),
        "one of a column": values[0, 0, :1, 2],
        "scalar": torch.tensor(3),
        "none": torch.empty(0, 3),
        "näme": values.double().requires_grad_(),
    }
    content = pack(tensors)
    torch.testing.assert_close(load(content), tensors, atol=0, rtol=0)
    assert Packed(tensors).size == len(content)


def test_writing_copies_no_tensor():
    tensor = torch.zeros(1000)
    _, part = Packed({"tensor": tensor})
    assert torch.frombuffer(part, dtype=torch.float32).data_ptr() == tensor.data_ptr()

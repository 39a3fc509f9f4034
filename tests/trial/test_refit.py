"""`export --refit`, against a trial whose training data held the validation data all along."""

import logging
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from tests._planning.comparability.own_task import small_spec, write_task
from tests.sweeps import TOY, sweep_in_process
from tune_constraints import InputError, export_model, load_model
from tune_constraints._store import read_spec_or_folder
from tune_constraints.cli._app import app
from tune_constraints.tasks import built_in_task
from tune_constraints.training import Split, Task, iterate_batches

BOTH = """
    def load(self, context):
        train, validation, test = (s.arrays for s in super().load(context).splits.values())
        both = {k: torch.tensor([*train[k].tolist(), *validation[k].tolist()]) for k in train}
        return Data(both, validation, test)"""


def assert_same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("train", "on_both"),
    [({"schedule": "cosine"}, {}), ({"steps_per_epoch": 3}, {"steps_per_epoch": 6})],
    ids=["schedule", "short epochs"],
)
def test_it_is_the_trial_trained_on_both(tmp_path, caplog, train, on_both):
    caplog.set_level(logging.INFO)
    train = {"epochs": 2, "batch_size": 16, **train}
    sweep_in_process(tmp_path / "out", small_spec(TOY, 1, "monotone", train))
    both = small_spec(write_task(tmp_path, BOTH), 1, "monotone", train | on_both)
    (expected,) = sweep_in_process(tmp_path / "both", both)
    result = CliRunner().invoke(app, f"export {tmp_path}/out -o {tmp_path}/refitted --refit")
    assert result.exit_code == 0, result.output
    assert "on 128 examples" in caplog.text and "Validation" not in caplog.text
    ours = load_model(tmp_path / "refitted")
    assert_same_weights(ours, load_model(export_model(tmp_path / "both", tmp_path / "theirs")))
    assert (ours.validation, ours.test) == ({}, expected.test)


def test_it_stops_at_the_selected_epoch_and_measures_no_validation_data(tmp_path):
    def noisy(task, **train):
        spec = small_spec(task, train={"epochs": 8, "batch_size": 8, **train})
        return spec | {"space": spec["space"] | {"lr": 0.7}}

    watched = {"name": TOY, "scratch": str(tmp_path)}
    (record,) = sweep_in_process(tmp_path / "out", noisy(watched, select="best"))
    assert record.selected_epoch < 8
    (tmp_path / "evaluations").unlink()
    ours = load_model(export_model(tmp_path / "out", tmp_path / "refitted", refit=True))
    assert len((tmp_path / "evaluations").read_text().splitlines()) == 2  # Test, and enforced.
    sweep_in_process(
        tmp_path / "both", noisy(write_task(tmp_path, BOTH), epochs=record.selected_epoch)
    )
    assert_same_weights(ours, load_model(export_model(tmp_path / "both", tmp_path / "theirs")))


def test_it_finds_data_beside_the_tasks_file_and_refuses_other_data(tmp_path):
    body = """
    def load(self, context):
        size = int(Path(__file__).with_name("size.txt").read_text())
        return Toy(Toy.Options(size=size)).load(context)"""
    (tmp_path / "size.txt").write_text("16")
    sweep_in_process(tmp_path / "out", small_spec(write_task(tmp_path, body)))
    write_task(tmp_path, "    load = None")
    again = read_spec_or_folder(str(tmp_path / "out"), ["search.trials=2"])
    assert len(sweep_in_process(tmp_path / "out", again)) == 2
    assert load_model(export_model(tmp_path / "out", tmp_path / "first", refit=True)).test
    (tmp_path / "size.txt").write_text("17")
    with pytest.raises(InputError, match="the data has changed since the trial ran"):
        export_model(tmp_path / "out", tmp_path / "second", refit=True)
    assert not (tmp_path / "second").exists()


def test_a_changed_module_is_not_passed_off_as_the_stored_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    body = """
    import sys
    sys.path.insert(0, str(Path(__file__).parent))
    import refit_part"""
    (tmp_path / "refit_part.py").write_text("WIDTH = 8")
    sweep_in_process(tmp_path / "out", small_spec(write_task(tmp_path, body)))
    export_model(tmp_path / "out", tmp_path / "first", refit=True)
    (tmp_path / "refit_part.py").write_text("WIDTH = 16")
    with pytest.raises(InputError, match=r"refit_part\.py, which has changed"):
        export_model(tmp_path / "out", tmp_path / "second", refit=True)


class Plain(Task):
    load = model = constraints = None


def examples(task, split):
    """Each example as the task gets it, without the padding of `y`."""
    found = []
    for batch in iterate_batches(task, split, 1):
        row = {key: value[0] for key, value in batch.items()}
        row["y"] = row["y"][row["y"] >= 0]
        found.append({key: v.tolist() if torch.is_tensor(v) else v for key, v in row.items()})
    return found


def with_lengths(*lengths):
    lengths = np.array(lengths)
    return Split({"x": lengths, "y": np.arange(lengths.sum()) % 5}, lengths=lengths)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Split({"x": [1, 2], "y": [[0, 1], [1, -100]]}), Split({"x": [3], "y": [[1, 0, 1]]})),
        (with_lengths(2, 3), with_lengths(5)),
        (with_lengths(2, 3), with_lengths(*[1] * 40, 4000)),
        (Split({"x": ["a", "b"], "y": [0, 1]}), Split([{"x": "c", "y": 1}])),
        (
            Split({"x": [[1], [2, 3]], "y": [[0], [1, 1]]}),
            Split({"x": [[4, 5, 6]], "y": [[0, 1, 0]]}, ragged="xy"),
        ),
        (Split({"x": [[1]], "y": [0]}, ragged="x"), Split({"x": [[2, 3]], "y": [1]}, ragged="x")),
    ],
    ids=["padded", "lengths", "uneven", "texts", "ragged", "ragged elsewhere"],
)
def test_a_joined_split_has_the_examples_of_both(first, second):
    task = Plain()
    both = task.join_splits(first, second)
    assert examples(task, both) == examples(task, first) + examples(task, second)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Split({"x": [[1, 2, 3]], "y": [0]}), "the rows of 'x' have another shape"),
        (Split({"x": [[1, 2]], "id": [7], "y": [0]}), "with the columns"),
        (Split({"x": [[1, 2]], "y": [0]}, ["order"]), "only the groups"),
    ],
)
def test_splits_that_do_not_go_together_name_the_way_out(second, message):
    with pytest.raises(InputError, match=f"{message}.*Task.join_splits"):
        Plain().join_splits(Split({"x": [[1, 2]], "y": [0]}), second)


def test_ste_keeps_its_sources_padded_on_the_left():
    first = Split({"x": [[0]], "y": [[1, 3]]})
    second = Split({"x": [[1, 2]], "y": [[1, 0, 3]]})
    both = built_in_task("ste")().join_splits(first, second).arrays
    assert both["x"].tolist() == [[-1, 0], [1, 2]]
    assert both["y"].tolist() == [[1, 3, -1], [1, 0, 3]]

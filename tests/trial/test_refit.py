"""`export --refit`, against a trial whose training data held the validation data all along."""

import json
import logging
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from tests.internals import app, read_spec_or_folder
from tests.sweeps import TOY, sweep_in_process
from tests.tasks.no_code import write_rows
from tests.tiny_encoder import make_tiny_encoder
from tests.toy import Toy
from tests.trial.changes.own_task import small_spec, write_task
from tune_constraints import InputError, export_model, load_model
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


def refit(folder, spec):
    """The refitted model, and how many test examples its figures leave out."""
    (record,) = sweep_in_process(folder / "out", spec)
    path = export_model(folder / "out", folder / "refitted", trial=record.trial, refit=True)
    return load_model(path), json.loads((path / "export.json").read_text()).get("test_left_out")


def same_figures(ours, theirs):
    return all(ours[key] == theirs[key] for key in ("performance", "violation", "items"))


SHARING = """
    def load(self, context):
        train, validation, test = (s.arrays for s in super().load(context).splits.values())
        parts = (train, 5), (validation, 20), (test, %d)
        mixed = {k: torch.cat([torch.tensor(part[k][:n]) for part, n in parts]) for k in test}
        return Data(train, validation, mixed, unlabelled={"x": test["x"][:2]})"""


def test_its_test_figures_are_those_of_the_rows_that_it_did_not_train_on(tmp_path, caplog):
    model, left_out = refit(tmp_path, small_spec(write_task(tmp_path, SHARING % 30)))
    test = Toy().load(None).splits["test"].arrays
    unseen = [{"x": test["x"][at], "y": test["y"][at]} for at in range(2, 30)]
    assert same_figures(model.test, model.evaluate(unseen))
    assert left_out == 27 and "trained on 27 of the test examples" in caplog.text


def test_it_has_no_test_figures_if_it_trained_on_every_row(tmp_path, caplog):
    model, _ = refit(tmp_path, small_spec(write_task(tmp_path, SHARING % 0)))
    assert model.test == {} and "It has no test figures" in caplog.text


def test_a_metric_that_fails_on_the_few_new_rows_does_not_cost_the_model(tmp_path, caplog):
    metric = """
    def extra_metrics(self, predictions):
        return {"odd": 1 / (len(predictions.labels) - 3)}"""
    model, _ = refit(tmp_path, small_spec(write_task(tmp_path, SHARING % 5 + metric)))
    assert model.test == {} and "cannot be scored: division by zero" in caplog.text


TEXTS = ["a dog", "the cat", "no dog", "a man", "the man", "no cat", "a cat", "the dog"]
BUILT_IN = {
    "classification": (
        {"rules": ["a -> b"]},
        lambda at: {"text": TEXTS[at], "label": ["b", "a"][: 1 + at % 2]},
    ),
    "tagging": ({"rules": ["bio"]}, lambda at: {"words": TEXTS[at], "tags": "B-X I-X"}),
    "nli": (
        {},
        lambda at: {"premise": "a dog", "hypothesis": TEXTS[at], "label": "enc"[at % 3]},
    ),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_tasks_leave_out_a_text_that_another_file_has(tmp_path, name):
    options, row = BUILT_IN[name]
    places = {"train": [0, 1, 2], "validation": [3, 4], "test": [5, 4, 6, 0, 7]}
    data = {k: write_rows(tmp_path / f"{k}.jsonl", map(row, own)) for k, own in places.items()}
    task = {"name": name, "data": data, "encoder": str(make_tiny_encoder(tmp_path / "encoder"))}
    model, left_out = refit(tmp_path, small_spec(task | options))
    assert left_out == 2
    assert same_figures(model.test, model.evaluate(map(row, [5, 6, 7])))


def test_ste_is_tested_on_its_long_strings(tmp_path):
    model, _ = refit(tmp_path, small_spec({"name": "ste", "train_size": 2000, "eval_size": 30}))
    assert model.test["items"] < 30
    assert model.test["performance"] == model.test["long_performance"]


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

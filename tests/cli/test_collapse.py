"""A collapsed trial names the labels that collapsed."""

import pytest

from tests.cli.test_commands import cli  # noqa: F401
from tests.internals import SplitOutputs, explain_collapse, to_csv, trouble_view
from tests.sweeps import sweep_in_process, write_spec
from tests.tasks.no_code import write_rows
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.analysis import load_results

REASON = "'bird' has 0 of the predictions and 1 of the gold"


def test_a_label_that_training_lacks_is_named_wherever_the_trial_shows(cli, tmp_path):  # noqa: F811
    rows = [{"text": f"a {label}", "label": label} for label in ("dog", "cat", "bird")]
    data = {"train": rows[:2], "validation": rows}
    task = {"name": "classification", "encoder": make_tiny_encoder(tmp_path / "encoder")}
    task["data"] = {name: write_rows(tmp_path / name, own) for name, own in data.items()}
    spec = {"task": task | {"rules": ["not (dog and cat)"]}, "search": {"trials": 1}}
    spec |= {"space": {"loss": "none", "lr": 0.05}, "train": {"epochs": 4}}
    assert f"The trial collapsed: {REASON}" in cli("train", write_spec(tmp_path, spec)).err
    sweep_in_process(tmp_path / "out", spec)
    assert f"t0000: {REASON}" in cli("status", "out").out
    (tmp_path / "table.csv").write_text(to_csv(load_results(tmp_path / "out")))
    for source in ("out", "table.csv"):
        assert trouble_view(load_results(tmp_path / source))["message"].tolist() == [REASON]


@pytest.mark.parametrize(
    ("predicted", "gold", "named"),
    [
        ({"O": 99, "B": 1}, {"O": 60, "I": 10, "B": 30}, ["'B' has 1 ", "'I' has 0 "]),
        ({"a": 50, "b": 50}, {"a": 40, "b": 2}, ["'b' has 50 of the predictions and 2 "]),
        ({"a": 5}, {"a": 5}, []),
    ],
)
def test_the_labels_that_are_named(predicted, gold, named):
    outputs = SplitOutputs.model_construct(predicted_counts=predicted, gold_counts=gold)
    parts = list(filter(None, explain_collapse(outputs).split("; ")))
    assert len(parts) == len(named) and all(map(str.startswith, parts, named))

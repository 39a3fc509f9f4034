"""The metrics that `classification` measures when the objective names them."""

import pandas as pd
import pytest
import torch
from sklearn import metrics

from tests.internals import auc, average_precision, macro_average_precision, mcc, without_objects
from tests.sweeps import sweep_in_process
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints import export_model, load_model
from tune_constraints.constraints import Factorised
from tune_constraints.training import Predictions


def predictions(kind, positions, classes):
    generator = torch.Generator().manual_seed(0)
    gold = torch.randint(classes, (50, positions), generator=generator)
    logits = torch.randn(50, positions, classes, generator=generator)
    logits += torch.nn.functional.one_hot(gold)
    found = Predictions(logits.argmax(-1), gold, None, {}, {"kind": kind}, {}, [Factorised(logits)])
    return found, gold, logits.softmax(-1)


@pytest.mark.parametrize("classes", [2, 4])
def test_one_label_each(classes):
    found, gold, probabilities = predictions("single_label", 1, classes)
    gold, scores = gold[:, 0], probabilities[:, 0, 1] if classes == 2 else probabilities[:, 0]
    assert auc(found) == pytest.approx(metrics.roc_auc_score(gold, scores, multi_class="ovr"))
    assert average_precision(found) == pytest.approx(metrics.average_precision_score(gold, scores))
    assert mcc(found) == pytest.approx(metrics.matthews_corrcoef(gold, found.labels[:, 0]))


def test_a_label_that_the_gold_lacks_is_left_out():
    found, gold, probabilities = predictions("multi_label", 3, 2)
    gold[:, 0] = 0
    rest = gold[:, 1:], probabilities[:, 1:, 1]
    assert auc(found) == pytest.approx(metrics.roc_auc_score(*rest))
    assert macro_average_precision(found) == pytest.approx(metrics.average_precision_score(*rest))


def test_average_precision_of_label_sets_ranks_all_the_decisions_together_with_their_ties():
    found, gold, _ = predictions("multi_label", 6, 2)
    found.outputs[0].logits.round_()
    expected = metrics.average_precision_score(gold, found.probabilities[..., 1], average="micro")
    assert average_precision(found) == pytest.approx(expected)


def test_a_sweep_by_auc_from_data_frames_to_predictions_on_one(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["the dog runs", "a cat sleeps inside", "the woman sings", "no person"],
            "label": [["animal", "dog"], ["animal"], ["human"], []],
            "seen": pd.to_datetime(["2024-01-01", None, None, "2024-02-01"]),
        },
        index=[7, 5, 3, 1],
    )
    spec = {
        "task": {
            "name": "classification",
            "encoder": make_tiny_encoder(tmp_path / "encoder"),
            "data": {"train": frame, "validation": frame},
            "rules": ["dog -> animal"],
        },
        "objective": {"metric": "auc"},
        "space": {"loss": "none", "lr": 0.05},
        "search": {"trials": 1},
        "train": {"epochs": 2},
    }
    (record,) = sweep_in_process(tmp_path / "out", without_objects(spec))
    assert record.validation["performance"] == record.validation["auc"] > 0.5
    assert "mcc" not in record.validation
    model = load_model(export_model(tmp_path / "out", tmp_path / "model", trial=0))
    assert model.evaluate(frame)["auc"] == record.validation["auc"]
    assert model.predict(frame) == model.predict([{"text": text} for text in frame["text"]])

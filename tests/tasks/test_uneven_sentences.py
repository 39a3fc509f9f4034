"""One very long sentence among short ones changes what is held in memory, and no result."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.internals import Evaluated, patch_internal, trial_outputs
from tests.tasks.no_code import load, write_rows
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.algorithms import Algorithm, Exhaustive, Soft, Static
from tune_constraints.constraints import group_constraints
from tune_constraints.core import InputError, LoadContext, TrainOptions
from tune_constraints.tasks._tagging import Tagging
from tune_constraints.training import Predictions, Split, Trainer, predict

SHORT, LONG, TAGS = 199, 1500, 3
WORDS = 3 * SHORT + LONG


class LargestTensor(TorchDispatchMode):
    """Finds the most entries of any tensor that torch computes."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    make_tiny_encoder(folder / "encoder")
    nouns = ["man", "woman", "dog", "cat"]
    rows = [{"words": f"a {nouns[at % 4]} runs", "tags": "B-X I-X O"} for at in range(SHORT)]
    rows.insert(70, {"words": "the cat eats " * (LONG // 3), "tags": "B-X I-X O " * (LONG // 3)})
    write_rows(folder / "data.jsonl", rows)
    return folder


def everything(folder):
    """What a sweep computes, from the fingerprint to the predictions of its export."""
    path = folder / "data.jsonl"
    splits = {"train": {"path": str(path)}, "validation": str(path)}
    options = {"encoder": str(folder / "encoder"), "hidden": 8, "rules": ["bio"], "data": splits}
    task, data = load(Tagging, path, **options)
    inputs, table = task.read_inputs(path, data.info, LoadContext(), folder)
    algorithm = Algorithm(Soft(), Exhaustive(), Static())
    trainer = Trainer(task, data, algorithm, TrainOptions(batch_size=200, lr=1e-3), device="cpu")
    trainer.model.output.bias.data[data.info["labels"].index("I-X")] += 2
    with LargestTensor() as largest:
        losses, metrics = trainer.train_epoch(), trainer.evaluate()
        held_out = predict(
            task, trainer.model, data.splits["validation"], data.info, shared=data.shared
        )
        groups = group_constraints(task.constraints(data.info))
        items = trial_outputs(task, groups, {"validation": Evaluated(held_out, None, metrics)})
        new = predict(task, trainer.model, inputs, data.info, shared=table)
        rows, sure = [], []
        for part in new.parts(outputs=True):
            rows += task.describe(part.labels, part.arrays, data.info)
            sure += part.probabilities[:, 0, 0].tolist()
    same = {
        "fingerprints": (data.fingerprint(), data.evaluation_fingerprint()),
        "metrics": metrics,
        "items": items,
        "rows": rows,
        "padded": (held_out.labels.tolist(), held_out.gold.tolist()),
    }
    weights = torch.cat([weight.detach().flatten() for weight in trainer.model.parameters()])
    return same, [*losses.values(), *sure, *weights.tolist()], largest.size


def test_results_are_those_of_padding_and_no_tensor_is_that_large(folder, monkeypatch):
    patch_internal(monkeypatch, "_FREE_POSITIONS", 1000)
    same, close, largest = everything(folder)
    patch_internal(monkeypatch, "_FREE_POSITIONS", 10**9)
    padded_same, padded_close, padded_largest = everything(folder)
    assert same["metrics"]["violation"] > 0 and len(same["rows"][70]["tags"]) == LONG
    assert same == padded_same
    assert close == pytest.approx(padded_close, abs=1e-5)
    assert padded_largest >= (SHORT + 1) * LONG * TAGS
    assert largest <= 16 * WORDS * (TAGS + 1) < (SHORT + 1) * LONG


def test_some_rows_of_an_uneven_split_keep_their_labels():
    lengths = np.array([2, 100_000, *[1] * 50])
    split = Split({"x": np.arange(52), "y": np.arange(lengths.sum())}, lengths=lengths)
    assert "y" in split.columns and "y" not in split.arrays
    assert split.take([2, 0]).arrays["y"].tolist() == [[100_002, -1], [0, 1]]
    with pytest.raises(InputError, match="all 3 labels end to end, found the shape"):
        Split({"y": [[0, 1], [0, -1]]}, lengths=np.array([2, 1]))


def test_ordinary_predictions_are_one_part():
    labels = torch.zeros(2, 3, dtype=torch.long)
    predictions = Predictions(labels, labels, torch.zeros(2, dtype=torch.bool), {}, {})
    assert [part is predictions for part in predictions.parts()] == [True]

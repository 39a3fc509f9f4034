import csv
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from tests.tasks import no_code
from tests.tasks.no_code import predict, with_head, write_rows
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.core import InputError, TrainOptions
from tune_constraints.data import Encoder
from tune_constraints.tasks._classification import Classification
from tune_constraints.training import Trainer

AUTO = "AutoModelForSequenceClassification"
TEXTS = ["the dog runs", "a cat sleeps inside", "the woman sings", "no person"]
SETS = [["animal", "dog"], ["animal", "cat"], ["human"], []]
NAMES = ["animal", "cat", "dog", "human"]
GOLD = [[int(name in row) for name in NAMES] for row in SETS]

load = partial(no_code.load, Classification, rules=["dog -> animal"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_tiny_encoder(tmp_path_factory.mktemp("encoder"))


def table(folder, labels=SETS, name="data.jsonl"):
    rows = [{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=True)]
    return write_rows(folder / name, rows)


def csv_file(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([str(row) for row in SETS], {}),
        ([str(row).replace("'", '"') for row in SETS], {}),
        ([", ".join(row) for row in SETS], {"multi_label": True}),
        (["|".join(row) for row in SETS], {"multi_label": True}),
        ([" / ".join(row) for row in SETS], {"separator": "/"}),
    ],
)
def test_every_way_to_write_lists_gives_the_same_data(tmp_path, encoder, cells, options):
    path = csv_file(tmp_path / "a.csv", [("body", "kinds"), *zip(TEXTS, cells, strict=True)])
    data = load(path, encoder=encoder, columns={"text": "body", "label": "kinds"}, **options)[1]
    assert data.splits["train"].arrays["y"].tolist() == GOLD
    assert data.fingerprint() == load(table(tmp_path), encoder=encoder)[1].fingerprint()


def test_one_column_for_each_label(tmp_path, encoder):
    rows = [("text", *NAMES), *((text, *row) for text, row in zip(TEXTS, GOLD, strict=True))]
    data = load(csv_file(tmp_path / "a.csv", rows), encoder=encoder, label_columns=NAMES)[1]
    assert data.splits["train"].arrays["y"].tolist() == GOLD
    path = csv_file(tmp_path / "a.csv", [*rows, ("a man", 0, 0, 0, 2)])
    with pytest.raises(InputError, match="line 6: expected 0 or 1 in 'human', found '2'"):
        load(path, encoder=encoder, label_columns=NAMES)


def test_label_columns_of_plus_and_minus_one_lose_no_row(tmp_path, encoder):
    signs = [[2 * flag - 1 for flag in row] for row in [*GOLD, [1] * 4]]
    rows = [("text", *NAMES), *((f"a dog {at}", *row) for at, row in enumerate(signs))]
    path = csv_file(tmp_path / "a.csv", rows)
    with pytest.raises(InputError, match=r"in 'animal', 2 of 5 labels are -1.*\{'-1': no\}"):
        load(path, encoder=encoder, label_columns=NAMES)
    files = {key: {"path": path, "label_map": {-1: "no"}} for key in ["train", "validation"]}
    data = load(path, encoder=encoder, label_columns=NAMES, data=files)[1]
    assert data.splits["train"].arrays["y"].tolist() == [*GOLD, [1] * 4]


def test_training_fits_the_data_and_predicts_from_a_plain_file(tmp_path, encoder):
    task, data = load(table(tmp_path), encoder=encoder)
    trainer = Trainer(task, data, options=TrainOptions(lr=0.01))
    (tmp_path / "new.txt").write_text("\n\n".join(TEXTS))
    before = predict(task, trainer.model, data.info, tmp_path / "new.txt", tmp_path)
    predicted = [[int(name in row["labels"]) for name in NAMES] for row in before]
    metrics = trainer.evaluate()
    assert 0 < metrics["performance"] == pytest.approx(f1_score(GOLD, predicted, average="micro"))
    assert metrics["macro_f1"] == pytest.approx(f1_score(GOLD, predicted, average="macro"))
    for _ in range(20):
        trainer.train_epoch()
    after = predict(task, trainer.model, data.info, tmp_path / "new.txt", tmp_path)
    assert after == [{"text": text, "labels": row} for text, row in zip(TEXTS, SETS, strict=True)]


def test_a_hierarchy_needs_no_file_once_loaded(tmp_path, encoder):
    edges = [("", "thing"), ("thing", "animal"), ("animal", "pet"), ("pet", "dog"), ("pet", "eel")]
    rules = [{"hierarchy": csv_file(tmp_path / "tree.csv", [("parent", "child"), *edges])}]
    leaves = table(tmp_path, [["dog"], ["cat"], ["human"], []], "leaves.jsonl")
    with pytest.raises(InputError, match="add_ancestors"):
        load(leaves, encoder=encoder, rules=rules)
    completed = load(leaves, encoder=encoder, rules=rules, add_ancestors=True)[1]
    assert completed.info["labels"] == ["animal", "cat", "dog", "human", "pet", "thing"]
    assert completed.splits["train"].arrays["y"][0].tolist() == [1, 0, 1, 0, 1, 1]
    task, data = load(table(tmp_path), encoder=encoder, rules=rules)
    assert data.info["hierarchies"] == {"0": [["animal", "dog"]]}
    csv_file(tmp_path / "tree.csv", [("parent", "child"), ("animal", "cat")])
    assert load(table(tmp_path), encoder=encoder, rules=rules)[1].digest != data.digest
    (tmp_path / "tree.csv").unlink()
    (rule,) = Classification(task.options).constraints(data.info)
    assert rule.positions == [0, 2]


def test_pairs_and_unlabelled_rows(tmp_path, encoder):
    rows = [{"text": "a dog", "b": text, "label": at % 2} for at, text in enumerate(TEXTS)]
    path = write_rows(tmp_path / "pairs.jsonl", rows)
    sources = {"train": {"path": path, "limit": 3}, "validation": path, "unlabelled": path}
    task, data = load(
        path, encoder=encoder, rules="0 or 1", data=sources, columns={"text_pair": "b"}
    )
    assert len(data.splits["unlabelled"]) == 1
    assert len(np.unique(data.shared["features"].round(3), axis=0)) == 4
    assert len(predict(task, task.model(data.info), data.info, path, tmp_path)) == 4
    (tmp_path / "new.txt").write_text("a dog")
    with pytest.raises(InputError, match="expected pairs of texts"):
        predict(task, task.model(data.info), data.info, tmp_path / "new.txt", tmp_path)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_trained_head_is_kept_and_exported_for_plain_transformers(tmp_path, encoder, multi_label):
    from transformers import pipeline

    def expected(folder):
        results = pipeline("text-classification", str(folder), top_k=None)(TEXTS)
        scores = [{item["label"]: item["score"] for item in row} for row in results]
        return torch.tensor([[row[name] for name in names] for row in scores])

    def probabilities():
        batch = task.collate(
            {"row": torch.arange(4)}, {k: torch.tensor(v) for k, v in data.shared.items()}
        )
        probs = task.forward(trainer.model.eval(), batch).probs
        return probs[..., 1] if multi_label else probs[:, 0]

    names = ["HUMAN", "dog", "unused", "cat", "animal"]
    kind = "multi_label_classification" if multi_label else None
    model = with_head(encoder, tmp_path / "model", AUTO, names, problem_type=kind)
    task, data = load(table(tmp_path, ["dog", "cat", "human", "animal"]), model=model)
    trainer = Trainer(task, data)
    assert task.pretrained
    assert data.info["labels"] == names
    torch.testing.assert_close(probabilities(), expected(model))
    trainer.train_epoch()
    task.export(trainer.model, data.info, tmp_path / "export")
    assert not torch.allclose(probabilities(), expected(model))
    torch.testing.assert_close(probabilities(), expected(tmp_path / "export"))
    shutil.rmtree(model)
    assert len(predict(task, trainer.model, data.info, table(tmp_path), tmp_path / "export")) == 4


def test_labels_that_a_head_lacks_and_the_ways_out(tmp_path, encoder):
    path = table(tmp_path, ["dog", "animal", "dog", "dog"])
    named = with_head(encoder, tmp_path / "named", AUTO, ["dog", "cat"])
    with pytest.raises(InputError, match=r"lacks the labels 'animal'; it has 'dog', 'cat'"):
        load(path, model=named)
    for options in ({"model": named, "keep_head": False}, {"model": encoder}):
        task, data = load(path, **options)
        assert not task.pretrained
        heads = [Trainer(task, data, seed=seed).model.network.classifier.weight for seed in (0, 1)]
        assert not torch.equal(*heads)
    unnamed = with_head(encoder, tmp_path / "unnamed", AUTO, None)
    with pytest.raises(InputError, match="Name the head's outputs"):
        load(path, model=unnamed)
    assert load(path, model=unnamed, labels=["dog", "animal"])[0].pretrained


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": ["dog", "dog -> animl"]}, r"task.rules.1: unknown label 'animl'. Did you mean"),
        ({"rules": ["dog", "cat", "at_most_one(cat, dog)"]}, "cannot all hold"),
        ({"rules": ["bio"]}, "only to the task `tagging`"),
        ({"rules": [{"rule": "dog", "group": "a b"}]}, "letters, digits"),
        ({"labels": ["dog", "animal"]}, "lacks the labels 'cat', 'human'"),
        ({"model": "other"}, "either `encoder`"),
        ({"encoder": None, "model": "other", "hidden": 8}, "`hidden` applies only with `encoder`"),
        ({"multi_label": False}, "line 1: expected text in 'label'"),
    ],
)
def test_mistakes_surface_before_the_encoder_runs(tmp_path, encoder, monkeypatch, options, message):
    monkeypatch.setattr(Encoder, "encode", lambda *_: pytest.fail("the encoder ran"))
    with pytest.raises(InputError, match=message):
        load(table(tmp_path), **{"encoder": encoder, **options})


def test_a_vector_of_flags_is_not_read_as_label_numbers(tmp_path, encoder):
    with pytest.raises(InputError, match="found the flags"):
        load(table(tmp_path, GOLD), encoder=encoder)

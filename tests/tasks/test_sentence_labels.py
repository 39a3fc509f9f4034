"""`tagging` with a label for each sentence, and the tags that are `allowed` with it."""

from functools import partial

import pandas as pd
import pytest
from seqeval.metrics import f1_score
from seqeval.scheme import IOB2

from tests.internals import examples_view
from tests.tasks import no_code
from tests.tasks.no_code import predict, with_head, write_rows
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.algorithms import Algorithm, Exact, Exhaustive, Static
from tune_constraints.core import InputError, LoadContext, TrainOptions
from tune_constraints.data import Source, read_tagged
from tune_constraints.tasks._tagging import Tagging
from tune_constraints.training import Trainer, check_task, evaluate, summarise_data

WORDS = [s.split() for s in ["the dog runs", "a woman sings", "zebras eats a cat", "inside"]]
TAGS = [s.split() for s in ["B-X I-X B-Y", "B-X I-X O", "B-X O B-X I-X", "B-Y"]]
INTENTS = ["both", "who", "who", "where"]
ROWS = [{"words": w, "tags": t, "intent": i} for w, t, i in zip(WORDS, TAGS, INTENTS, strict=True)]
ALLOWED = {"both": ["X", "Y"], "who": ["X"], "where": ["Y"]}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def load(tmp_path, encoder):
    def load(rows=ROWS, **options):
        usual = {"columns": {"label": "intent"}, "rules": ["bio", {"allowed": ALLOWED}]}
        usual |= {} if "model" in options else {"encoder": encoder}
        return no_code.load(Tagging, write_rows(tmp_path / "data.jsonl", rows), **usual | options)

    return load


def breaks_allowed(row):
    return any(tag != "O" and tag[2:] not in ALLOWED[row["label"]] for tag in row["tags"])


@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_training_fits_both_and_every_figure_follows_from_the_predictions(
    tmp_path, load, encoder, is_fine_tuned
):
    task, data = load(**{"model": encoder} if is_fine_tuned else {"head": "bilstm", "hidden": 32})
    check_task(task, data)
    algorithm = Algorithm(Exact(), Exhaustive(), Static(weight=0.1))
    trainer = Trainer(task, data, algorithm, TrainOptions(lr=0.02))
    new = partial(predict, task, trainer.model, data.info, tmp_path / "data.jsonl", encoder)
    last = trainer.model.classifier if is_fine_tuned else trainer.model.output
    last.bias.data[[1, 6]] += 1  # B-Y, and the label `who`.
    assert trainer.evaluate()["rho_allowed"] > 0
    for _ in range(3):
        for enforce in (False, True):
            rows, metrics = new(enforce), trainer.evaluate(enforce=enforce)
            ours = [[f"B-{row['label']}", "O", *row["tags"]] for row in rows]
            gold = [[f"B-{row['intent']}", "O", *row["tags"]] for row in ROWS]
            f1 = partial(f1_score, mode="strict", scheme=IOB2, zero_division=0)
            right = [row["label"] == intent for row, intent in zip(rows, INTENTS, strict=True)]
            assert metrics["performance"] == pytest.approx(f1(gold, ours))
            assert metrics["span_f1"] == pytest.approx(f1(TAGS, [row["tags"] for row in rows]))
            assert metrics["label_accuracy"] == sum(right) / 4
            assert metrics["sentence_accuracy"] == sum(map(list.__eq__, ours, gold)) / 4
            assert metrics["rho_allowed"] == sum(map(breaks_allowed, rows)) / 4
        assert metrics["violation"] == 0
        assert trainer.item_outputs().splits["validation"].tallies is not None
        for _ in range(10):
            trainer.train_epoch()
    assert [(row["label"], row["tags"]) for row in new()] == list(zip(INTENTS, TAGS, strict=True))
    split, shared = task.read_labelled(tmp_path / "data.jsonl", data.info, LoadContext(), encoder)
    assert evaluate(task, trainer.model, split, data.info, shared=shared)["performance"] == 1


def test_errors_name_the_label_and_the_word_and_one_label_for_all_is_a_collapse(load):
    task, data = load(rules=[{"allowed": ALLOWED}])
    trainer = Trainer(task, data)
    outputs = [*data.info["labels"], *data.info["sentence_labels"]]
    trainer.model.output.bias.data[[outputs.index("B-Y"), outputs.index("who")]] = 100
    found = trainer.item_outputs().splits["validation"]
    assert found.predicted[3] == {"label": "who", "tags": ["B-Y"]}
    assert found.gold[3] == {"label": "where", "tags": ["B-Y"]}
    assert found.failures[3][0].read == {"label": "who", "tags[0]": "B-Y"}
    assert (found.predicted_counts["label:who"], found.gold_counts["tags:B-Y"]) == (4, 2)
    trainer = Trainer(task, data, options=TrainOptions(lr=0.02))
    for _ in range(15):
        trainer.train_epoch()
    assert not trainer.evaluate()["collapsed"]
    trainer.model.output.bias.data[outputs.index("who")] = 1000
    assert trainer.evaluate()["collapsed"]


def test_a_batch_in_parts_equals_the_whole_when_some_gold_is_missing(load):
    task, data = load([ROWS[0] | {"intent": -1}, ROWS[1] | {"tags": -1}, *ROWS[2:], ROWS[0]])
    assert data.splits["train"].arrays["y"][:2, :2].tolist() == [[-1, 0], [2, -1]]
    losses = [
        Trainer(task, data, options=TrainOptions(accumulate=parts)).train_epoch()["train_loss"]
        for parts in (1, 3)
    ]
    assert losses[0] == pytest.approx(losses[1])


def test_check_judges_the_gold_by_a_file_of_pairs_and_by_text(tmp_path, load, caplog):
    path = tmp_path / "pairs.csv"
    path.write_text("kind,slot\nboth,X\nboth,B-Y\nWho,x\nwho,Z\nwhere,O\n")
    allowed = {"allowed": {"path": str(path), "columns": {"label": "kind"}}}
    task, data = load(rules=[allowed, "who -> exactly_one(tags:B-X)", "B-Y -> not label:both"])
    assert data.info["allowed"]["0"] == {
        "both": ["B-X", "B-Y", "I-X", "O"],
        "where": ["O"],
        "who": ["B-X", "I-X", "O"],
    }
    assert "1 of its tags are not in the data" in caplog.text
    summary = summarise_data(task, data)
    assert [rule["violating"]["train"] for rule in summary.rules] == [1, 1, 1]
    assert summary.label_counts["label:who"]["train"] == 2
    assert summary.example["gold"] == {"label": "both", "tags": TAGS[0]}


def test_one_very_long_sentence_changes_no_count(load):
    long = {"words": ["dog"] * 600, "tags": ["O"] * 600, "intent": "who"}
    task, data = load([*ROWS * 120, long])
    assert "y" not in data.splits["train"].arrays
    assert summarise_data(task, data).label_counts["label:who"]["train"] == 241
    found = Trainer(task, data).item_outputs().splits["validation"]
    assert found.gold[-2:] == [{"label": r["intent"], "tags": r["tags"]} for r in (ROWS[3], long)]


def test_with_a_word_in_each_row_any_row_may_have_the_label(tmp_path):
    path = tmp_path / "words.csv"
    source = Source(path=str(path), columns={"label": "intent"}, label_names=["O", "B-X"])
    path.write_text("sentence_id,word,tag,intent\n1,a,0,1\n1,dog,1,\n2,a,0,0\n2,cat,1,0\n")
    read = read_tagged([source], setting="train")
    assert (read.labels, read.tags) == (["1", "0"], [["O", "B-X"]] * 2)
    path.write_text("sentence_id,word,tag,intent\n1,a,0,x\n1,dog,1,y\n")
    with pytest.raises(InputError, match="line 3: 'intent' changes to 'y' within a sentence"):
        read_tagged([source], setting="train")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {}}, "with a label for each sentence"),
        ({"columns": {"label": "tags"}}, "cannot hold the sentence's label"),
        ({"columns": {"label": "intnt"}}, "intnt"),
        ({"rows": [*ROWS, ROWS[0] | {"intent": ""}]}, "line 5: 'intent' is empty"),
        ({"rows": [*ROWS, ROWS[0] | {"intent": ["a", "b"]}]}, "expected one label"),
        ({"rows": ROWS[1:3]}, "too few labels"),
        ({"rules": [{"allowed": {"whom": ["X"]}}]}, "none of its labels.*Did you mean 'who'"),
        ({"rules": [{"allowed": {"who": "X"}}]}, "each label's tags"),
        ({"rules": [{"allowed": {"path": "a", "colums": {}}}]}, "Did you mean 'columns'"),
        ({"rules": [{"allowed": {"both": ["X", "Y"]}}]}, "nothing to demand"),
        ({"rules": ["prev(who) -> O"]}, "about the whole example"),
        ({"rules": ["fact(x) -> O"]}, "only a task written in Python"),
        ({"rules": ["who", "where"]}, "cannot all hold"),
    ],
)
def test_mistakes_are_named(load, options, message):
    with pytest.raises(InputError, match=message):
        load(**options)


def test_a_trained_head_is_not_silently_replaced(tmp_path, load, encoder):
    tags = ["O", "B-X", "I-X", "B-Y"]
    model = with_head(encoder, tmp_path / "model", "AutoModelForTokenClassification", tags)
    with pytest.raises(InputError, match="keep_head: false"):
        load(model=model)


def test_the_table_of_errors_shows_the_label_and_the_words():
    item = {
        "item": 0,
        "text": "a dog",
        "words": ["a", "dog"],
        "gold": {"label": "who", "tags": ["O", "B-X"]},
        "predicted": {"label": "who", "tags": ["O", "B-Y"]},
        "against_predicted": None,
        "failed": [{"rule": "allowed", "read": {"label": "who", "tags[1]": "B-Y"}}],
    }
    row = examples_view(pd.DataFrame([item]), "ours", None).iloc[0]
    assert (row["gold"], row["ours"]) == ("label: who; tags: dog/B-X", "label: who; tags: dog/B-Y")
    assert row["failed"] == "allowed: label=who, dog=B-Y"

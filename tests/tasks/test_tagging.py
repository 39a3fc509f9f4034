import shutil
from functools import partial

import pytest
import torch
from seqeval.metrics import f1_score
from seqeval.scheme import IOB2

from tests.tasks import no_code
from tests.tasks.no_code import predict, with_head, write_rows
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.core import InputError, TrainOptions
from tune_constraints.data import Encoder, Source, read_sentences
from tune_constraints.tasks._tagging import Tagging
from tune_constraints.training import Predictions, Trainer

AUTO = "AutoModelForTokenClassification"
WORDS = [
    s.split() for s in ["the dog runs outside", "a woman sings", "zebras eats a cat", "inside"]
]
TAGS = [s.split() for s in ["B-X I-X O B-Y", "B-X I-X O", "B-X O B-X I-X", "B-Y"]]

load = partial(no_code.load, Tagging, rules=["bio"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_tiny_encoder(tmp_path_factory.mktemp("encoder"))


def table(folder, tags=TAGS, column="words"):
    rows = [{column: words, "tags": row} for words, row in zip(WORDS, tags, strict=True)]
    return write_rows(folder / "data.jsonl", rows)


@pytest.mark.parametrize("head", ["mlp", "bilstm"])
def test_training_fits_the_data_and_predicts_spans(tmp_path, encoder, head):
    task, data = load(table(tmp_path), encoder=encoder, head=head, hidden=32)
    trainer = Trainer(task, data, options=TrainOptions(lr=0.02))
    path = tmp_path / "new.txt"
    path.write_text("\n".join(map(" ".join, WORDS)))
    for _ in range(12):
        for enforce in (False, True):
            rows = predict(task, trainer.model, data.info, path, tmp_path, enforce)
            tags, metrics = [row["tags"] for row in rows], trainer.evaluate(enforce=enforce)
            expected = f1_score(TAGS, tags, mode="strict", scheme=IOB2, zero_division=0)
            assert metrics["performance"] == pytest.approx(expected)
        assert metrics["violation"] == 0
        trainer.train_epoch()
    assert (tags, [row["words"] for row in rows]) == (TAGS, WORDS)
    assert rows[1]["spans"] == [{"label": "X", "start": 0, "end": 2, "text": "a woman"}]


def test_other_tags_are_scored_by_accuracy_and_read_from_the_users_column(tmp_path, encoder):
    gold = [[{"B": "DET", "I": "NOUN", "O": "X"}[tag[0]] for tag in row] for row in TAGS]
    path, options = table(tmp_path, gold, "forms"), {"columns": {"words": "forms"}}
    task, data = load(path, encoder=encoder, rules=["NOUN -> prev(DET, NOUN)"], **options)
    trainer = Trainer(task, data)
    rows = predict(task, trainer.model, data.info, path, tmp_path)
    pairs = (zip(row["tags"], tags, strict=True) for row, tags in zip(rows, gold, strict=True))
    right = [ours == theirs for pair in pairs for ours, theirs in pair]
    assert trainer.evaluate()["performance"] == sum(right) / len(right)
    assert "spans" not in rows[0]


def test_a_tagger_that_finds_no_spans_has_collapsed(tmp_path, encoder):
    task, data = load(table(tmp_path), encoder=encoder)
    trainer = Trainer(task, data)
    trainer.model.output.bias.data[data.info["labels"].index("O")] = 100
    assert trainer.evaluate()["collapsed"]


def test_a_tagger_that_dodges_bio_by_never_continuing_a_span_has_collapsed(tmp_path, encoder):
    task, data = load(table(tmp_path), encoder=encoder)
    tags, gold = data.info["labels"], torch.tensor(data.splits["validation"].arrays["y"]).long()
    inside = torch.tensor([index for index, tag in enumerate(tags) if tag.startswith("I-")])
    clipped = torch.where(torch.isin(gold, inside), tags.index("O"), gold)
    for labels, collapsed in ((gold, False), (clipped, True)):
        assert task.collapsed(Predictions(labels, gold, None, {}, data.info)) == collapsed


def test_a_trained_head_is_kept_and_exported_for_plain_transformers(tmp_path, encoder):
    import transformers

    def expected(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        plain = getattr(transformers, AUTO).from_pretrained(folder)
        for words in WORDS:
            inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
            best = plain(**inputs).logits[0].argmax(-1).tolist()
            firsts = map(inputs.word_ids().index, range(len(words)))
            yield [plain.config.id2label[best[first]] for first in firsts]

    def ours(folder):
        rows = predict(task, trainer.model, data.info, table(tmp_path), folder)
        return [row["tags"] for row in rows]

    model = with_head(encoder, tmp_path / "model", AUTO, ["O", "I-Y", "B-Y", "I-X", "B-X"])
    task, data = load(table(tmp_path), model=model)
    trainer = Trainer(task, data, options=TrainOptions(lr=0.01))
    assert task.pretrained
    assert ours(model) == list(expected(model)) != TAGS
    for _ in range(20):
        trainer.train_epoch()
    task.export(trainer.model, data.info, tmp_path / "export")
    shutil.rmtree(model)
    assert ours(tmp_path / "export") == list(expected(tmp_path / "export")) == TAGS


def test_a_sentence_longer_than_the_model_loses_no_word(tmp_path, encoder):
    task, data = load(table(tmp_path), model=encoder, max_length=5)
    torch.manual_seed(0)
    model, path = task.model(data.info), tmp_path / "new.txt"
    path.write_text("the dog runs a woman sings cat\nthe dog runs\na woman sings\ncat")
    whole, *parts = predict(task, model, data.info, path, encoder)
    assert whole["tags"] == [tag for part in parts for tag in part["tags"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.txt", "a dog , too\n\nthe cat\n"),
        ("no_suffix", "a dog , too\nthe cat"),
        ("conll.txt", "a O\ndog B-X\n, O\ntoo O\n\nthe O\ncat B-X\n"),
        ("words.txt", "a\ndog\n,\ntoo\n\nthe\ncat\n"),
        ("table.txt", "id\tsentence\n1\ta dog , too\n2\tthe cat\n"),
        ("rows.jsonl", '{"text": "a dog , too"}\n{"text": "the cat"}\n'),
    ],
)
def test_new_sentences_in_every_form(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    sentences = read_sentences([Source(path=str(tmp_path / name))], setting="input")
    assert sentences == [["a", "dog", ",", "too"], ["the", "cat"]]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["I-X -> prev(B-Z)"], "task.rules.0: unknown label 'B-Z'"),
        (
            ["bio", "not B-X", "O or B-X or I-X", "at_least_one(I-X)"],
            "bio\n  not B-X\n  at_least_one",
        ),
        ([{"hierarchy": "tree.csv"}], "only to the task `classification`"),
    ],
)
def test_mistakes_surface_before_the_encoder_runs(tmp_path, encoder, monkeypatch, rules, message):
    monkeypatch.setattr(Encoder, "encode_words", lambda *_: pytest.fail("the encoder ran"))
    with pytest.raises(InputError, match=message):
        load(table(tmp_path), encoder=encoder, rules=rules)

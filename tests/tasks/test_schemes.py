"""IOB1, IOB2, BIOES and BILOU: their spans, their rule, and how the task tells them apart."""

from itertools import product

import pytest
import torch
from seqeval import scheme as seqeval
from seqeval.metrics import f1_score

from tests.sweeps import sweep_in_process
from tests.tasks.no_code import load, predict, write_rows
from tests.tiny_encoder import make_tiny_encoder
from tests.trial.changes.own_task import as_first_release
from tune_constraints.algorithms import Exact
from tune_constraints.constraints import Factorised, Group, bio_rule, most_probable, parse_rule
from tune_constraints.core import InputError, TrainOptions
from tune_constraints.models import count_spans, list_spans
from tune_constraints.tasks._tagging import Tagging
from tune_constraints.training import Predictions, Trainer

ORACLES = {
    "iob1": seqeval.IOB1,
    "iob2": seqeval.IOB2,
    "bioes": seqeval.IOBES,
    "bilou": seqeval.BILOU,
}
PREFIXES = {"iob1": "BI", "iob2": "BI", "bioes": "BIES", "bilou": "BILU"}
WORDS = ["the old dog cat runs", "a woman sings outside", "no man person"]
SPANS = [[("X", 0, 3), ("X", 3, 4)], [("X", 0, 2), ("Y", 3, 4)], [("X", 1, 2), ("Y", 2, 3)]]


def tags_of(scheme):
    return ["O", *(f"{prefix}-{kind}" for kind in "XY" for prefix in PREFIXES[scheme])]


def written(spans, length, scheme):
    """The one way in which a scheme writes these spans."""
    tags = ["O"] * length
    for kind, start, end in spans:
        prefixes = ["B", *"I" * (end - start - 1)]
        if scheme == "iob1" and not (start and tags[start - 1][2:] == kind):
            prefixes[0] = "I"
        if scheme in ("bioes", "bilou"):
            prefixes[-1] = PREFIXES[scheme][2 if end - start > 1 else 3]
        tags[start:end] = [f"{prefix}-{kind}" for prefix in prefixes]
    return tags


def gold_in(scheme):
    return [written(own, len(text.split()), scheme) for text, own in zip(WORDS, SPANS, strict=True)]


def table(path, gold):
    return write_rows(path, [{"words": w, "tags": t} for w, t in zip(WORDS, gold, strict=True)])


def every_sequence(scheme):
    """All sequences of one to four tags: as labels, as names, and seqeval's spans in each."""
    tags = tags_of(scheme)
    rows = [row for length in range(1, 5) for row in product(range(len(tags)), repeat=length)]
    names = [[tags[label] for label in row] for row in rows]
    entities = seqeval.Entities(names, ORACLES[scheme]).entities
    labels = torch.tensor([[*row, *[-1] * (4 - len(row))] for row in rows])
    return labels, names, [[(e.tag, e.start, e.end) for e in row] for row in entities]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.mark.parametrize("scheme", ORACLES)
def test_spans_are_seqevals_and_bio_holds_just_where_they_account_for_every_tag(scheme):
    labels, names, spans = every_sequence(scheme)
    assert list_spans(labels, tags_of(scheme), scheme) == spans
    violated = Group([bio_rule(tags_of(scheme), scheme=scheme)]).violated(labels[None], {})[0]
    pairs = zip(spans, names, strict=True)
    assert violated.tolist() == [written(own, len(row), scheme) != row for own, row in pairs]


@pytest.mark.parametrize("scheme", ORACLES)
def test_f1_of_imperfect_predictions_is_seqevals(scheme):
    torch.manual_seed(0)
    tags = tags_of(scheme)
    names = [written(SPANS[at % 3], 5, scheme) for at in range(300)]
    gold = torch.tensor([[tags.index(tag) for tag in row] for row in names])
    predicted = torch.where(torch.rand(300, 5) < 0.3, torch.randint(len(tags), (300, 5)), gold)
    guesses = [[tags[label] for label in row] for row in predicted.tolist()]
    expected = f1_score(names, guesses, mode="strict", scheme=ORACLES[scheme])
    assert 0.3 < count_spans(predicted, gold, tags, scheme).f1 == pytest.approx(expected)


@pytest.mark.parametrize("lacking", [(), ("I-Y",), ("E-Y",), ("B-Y", "I-Y")])
@pytest.mark.parametrize("further", [[], ["S-X -> not next(S-Y)"]])
def test_exact_inference_under_both_ends_of_a_span_agrees_with_enumeration(lacking, further):
    torch.manual_seed(0)
    tags = [tag for tag in tags_of("bioes") if tag not in lacking]
    group = Group([bio_rule(tags), *(parse_rule(text, tags, "tagging") for text in further)])
    every = torch.cartesian_prod(*[torch.arange(len(tags))] * 4)
    allowed = every[~group.violated(every[None], {})[0]]
    for row in allowed.tolist():
        names = [tags[label] for label in row]
        assert written(list_spans(torch.tensor([row]), tags)[0], 4, "bioes") == names
    output = Factorised(3 * torch.randn(8, 4, len(tags)))
    scores = output.log_probs[:, torch.arange(4), allowed].sum(-1)
    assert torch.equal(most_probable(group, output, {}), allowed[scores.argmax(1)])
    torch.testing.assert_close(Exact()(group, output).loss, -scores.logsumexp(1).mean())


@pytest.mark.parametrize("scheme", ORACLES)
def test_a_perfect_tagger_scores_one(tmp_path, encoder, scheme):
    gold = gold_in(scheme)
    path = table(tmp_path / "a.jsonl", gold)
    task, data = load(Tagging, path, encoder=encoder, rules=["bio"], hidden=32)
    trainer = Trainer(task, data, options=TrainOptions(lr=0.02), device="cpu")
    for _ in range(25):
        trainer.train_epoch()
    metrics, rows = trainer.evaluate(), predict(task, trainer.model, data.info, path, tmp_path)
    assert [row["tags"] for row in rows] == gold
    assert (metrics["performance"], metrics["violation"], metrics["collapsed"]) == (1, 0, False)
    assert f1_score(gold, [row["tags"] for row in rows], mode="strict", scheme=ORACLES[scheme]) == 1
    assert [[(s["label"], s["start"], s["end"]) for s in row["spans"]] for row in rows] == SPANS


def test_a_tagger_that_dodges_bio_with_spans_of_one_word_has_collapsed(tmp_path, encoder):
    path = table(tmp_path / "a.jsonl", gold_in("bioes"))
    task, data = load(Tagging, path, encoder=encoder, rules=["bio"])
    gold = torch.tensor(data.splits["validation"].arrays["y"]).long()
    singles = gold.where(gold < 0, data.info["labels"].index("S-X"))
    assert task.collapsed(Predictions(singles, gold, None, {}, data.info))


@pytest.mark.parametrize(("tag", "added"), [("I-X", "B-X"), ("B-X", "I-X")])
def test_bio_gets_the_tag_that_a_small_sample_lacks(tmp_path, encoder, tag, added):
    path = table(tmp_path / "a.jsonl", [[tag, *"O" * text.count(" ")] for text in WORDS])
    assert added in load(Tagging, path, encoder=encoder, rules=["bio"])[1].info["labels"]


def test_splits_in_different_schemes_are_refused_until_one_is_set(tmp_path, encoder, caplog):
    paths = {"train": "iob1", "validation": "iob2"}
    paths = {name: table(tmp_path / name, gold_in(scheme)) for name, scheme in paths.items()}
    options = {"encoder": encoder, "rules": ["bio"], "data": paths}
    with pytest.raises(InputError, match=r"train start with I-.*validation with B-.*`scheme`"):
        load(Tagging, "", **options)
    first, second = (load(Tagging, "", scheme=s, **options)[1] for s in ("iob1", "iob2"))
    assert first.fingerprint() != second.fingerprint()
    assert "task.data.validation: 5 of 5 spans start with B-" in caplog.text
    with pytest.raises(InputError, match=r"task\.scheme: is bioes"):
        load(Tagging, "", scheme="bioes", **options)


def test_a_word_with_no_gold_tag_counts_in_no_loss_and_no_score(tmp_path, encoder):
    gold = gold_in("iob2")
    gold[0][4] = "-1"
    task, data = load(Tagging, table(tmp_path / "a", gold), encoder=encoder, rules=["bio"])
    trainer = Trainer(task, data, options=TrainOptions(lr=0.02, accumulate=2), device="cpu")
    for _ in range(20):
        trainer.train_epoch()
    assert "-1" not in data.info["labels"]
    assert trainer.evaluate()["token_accuracy"] == 1


def test_a_sweep_scored_before_the_schemes_is_not_extended_unasked(tmp_path, encoder):
    path = table(tmp_path / "a.jsonl", gold_in("bioes"))
    task = {"name": "tagging", "encoder": encoder, "rules": ["not every(O)"]}
    task["data"] = {"train": path, "validation": path}
    spec = {"task": task, "space": {"loss": "none"}, "train": {"epochs": 1}}
    sweep_in_process(tmp_path / "out", spec | {"search": {"trials": 1}})
    as_first_release(tmp_path / "out")
    spec["space"]["lr"] = [0.001, 0.01]
    with pytest.raises(InputError, match="before the correction span-schemes"):
        sweep_in_process(tmp_path / "out", spec | {"search": {"trials": 2}})

import json
from itertools import product

import numpy as np
import pytest
import torch
from seqeval.metrics import accuracy_score, f1_score
from seqeval.scheme import IOB2

from tests.internals import as_tensors, unique_roles, whole_columns
from tests.tasks.paper_cells import cells_without_effect, paper_algorithms
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.algorithms import Algorithm, Exact, Exhaustive, Static
from tune_constraints.constraints import Factorised, Group, Rule, Semantics, most_probable
from tune_constraints.core import InputError, LoadContext, TrainOptions
from tune_constraints.data import SRL_TAGS, Encoder
from tune_constraints.tasks._srl import SRL
from tune_constraints.training import Trainer

NOUNS = ["man", "woman", "dog", "cat"]
SENTENCES = [
    rows
    for who, what in product(NOUNS, NOUNS)
    for rows in (
        ["a (ARG0*", f"{who} *)", "eats (V*)", f"{what} (ARG1*)"],
        [
            "the (ARG0* (ARG0*",
            f"{who} *) *)",
            "runs (V*) *",
            "outside (ARGM-LOC*) *",
            "sings * (V*)",
            "no * (ARG2*",
            f"{what} * *)",
        ],
    )
]


def write_conll(path, sentences):
    def line(index, row):
        word, columns = row.split(" ", 1)
        return f"doc 0 {index} {word} X * - - - - * {columns} -\n"

    blocks = ("".join(line(*row) for row in enumerate(rows)) for rows in sentences)
    path.write_text("\n".join(blocks))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("srl")
    make_tiny_encoder(folder / "encoder")
    write_conll(folder / "train.conll", SENTENCES[:24])
    write_conll(folder / "dev.conll", SENTENCES[24:])
    return folder


def load(folder, **options):
    train = {"path": "train.conll", "limit": 16}
    data = {"train": train, "validation": "dev.conll", "unlabelled": "train.conll"}
    task = SRL(SRL.Options.parse({"encoder": "encoder", "data": data, **options}, "task", folder))
    return task, task.load(LoadContext())


def batch_of(task, split, shared, rows=slice(None)):
    arrays = {name: array[rows] for name, array in as_tensors(split.arrays).items()}
    return task.collate(arrays, as_tensors(shared))


@pytest.mark.parametrize("head", ["mlp", "bilstm"])
def test_the_constraint_moves_the_weights_in_every_cell(folder, head):
    task, data = load(folder, head=head, hidden=16)

    def repeating_a_role(algorithm):
        trainer = Trainer(task, data, algorithm, TrainOptions(batch_size=12), device="cpu")
        trainer.model.output.weight.data *= 0.1
        trainer.model.output.bias.data.zero_()[SRL_TAGS.index("B-ARG1")] = 2
        return trainer

    assert repeating_a_role(None).evaluate()["violation"] > 0.5
    algorithms = [*paper_algorithms(), Algorithm(Exact(), Exhaustive(), Static())]
    assert cells_without_effect(algorithms, repeating_a_role) == []


@pytest.mark.parametrize("head", ["mlp", "bilstm"])
def test_a_head_tells_the_predicates_of_a_sentence_apart(folder, head):
    options = TrainOptions(batch_size=8, lr=1e-2)
    trainer = Trainer(*load(folder, head=head, hidden=32), options=options, device="cpu")
    assert trainer.evaluate()["performance"] < 0.5
    for _ in range(15):
        trainer.train_epoch()
    assert trainer.evaluate()["performance"] > 0.95


@pytest.mark.parametrize("head", ["mlp", "bilstm"])
def test_logits_do_not_depend_on_padding_or_on_the_batch(folder, head):
    task, data = load(folder, head=head)
    model, split = task.model(data.info).eval(), data.splits["validation"]
    batch = batch_of(task, split, data.shared)
    whole = task.forward(model, batch)
    for row in range(len(split)):
        alone = task.forward(model, batch_of(task, split, data.shared, slice(row, row + 1)))
        torch.testing.assert_close(whole.logits[row][whole.mask[row]], alone.logits[0])
    torch.testing.assert_close(task.supervised_loss(model, batch), task.loss(whole, batch))


@pytest.mark.parametrize("head", ["mlp", "bilstm"])
def test_validation_reads_a_sentence_once_for_all_its_predicates(folder, head):
    task, data = load(folder, head=head)
    model, rows = task.model(data.info).eval(), as_tensors(data.splits["validation"].arrays)
    once, repeated = (
        task.collate(rows, as_tensors(data.shared), training=t) for t in (False, True)
    )
    assert len(once["features"]) == sum(map(len, SENTENCES[24:])) < len(repeated["features"])
    torch.testing.assert_close(model(once), model(repeated))


def test_features_are_stored_once_and_scaled_by_the_training_words(folder):
    task, data = load(folder, layer=1)
    assert len(data.shared["features"]) == sum(map(len, SENTENCES))
    train, unlabelled = (
        {(start, length) for start, length, _ in data.splits[name].arrays["frame"].tolist()}
        for name in ("train", "unlabelled")
    )
    assert (len(train), len(unlabelled), len(train | unlabelled)) == (16, 8, 24)
    words = np.concatenate([data.shared["features"][at : at + size] for at, size in train])
    np.testing.assert_allclose([words.mean(0), words.std(0) - 1], 0, atol=1e-4)
    sentence = [row.split()[0] for row in SENTENCES[25]]
    raw, _ = Encoder(str(folder / "encoder"), layer=1).encode_words([sentence], LoadContext())
    expected = (raw - data.info["standardiser"]["mean"]) / data.info["standardiser"]["scale"]
    batch = batch_of(task, data.splits["validation"], data.shared, slice(2, 3))
    np.testing.assert_allclose(batch["features"], expected, atol=1e-4)
    np.testing.assert_allclose(batch["predicates"], expected[4:5], atol=1e-4)


def test_metrics_agree_with_seqeval_and_enforcing_removes_violations(folder):
    task, data = load(folder)
    trainer = Trainer(task, data, options=TrainOptions(batch_size=8, lr=1e-2), device="cpu")
    trainer.train_epoch()
    trainer.model.output.bias.data[SRL_TAGS.index("B-ARG1")] += 5
    batch = batch_of(task, data.splits["validation"], data.shared)
    gold, predicted = (
        [[SRL_TAGS[label] for label in row if label >= 0] for row in labels.tolist()]
        for labels in (batch["y"], task.forward(trainer.model.eval(), batch).top1().labels[0])
    )
    repeats = [any(tags.count(f"B-ARG{n}") > 1 for n in range(4)) for tags in predicted]
    metrics = trainer.evaluate()
    expected = f1_score(gold, predicted, mode="strict", scheme=IOB2)
    assert 0 < metrics["performance"] == pytest.approx(expected)
    assert metrics["token_accuracy"] == pytest.approx(accuracy_score(gold, predicted))
    assert 0 < metrics["violation"] == pytest.approx(np.mean(repeats))
    assert trainer.evaluate(enforce=True)["violation"] == 0


def test_the_degree_is_the_share_of_words_that_begin_a_repeated_role():
    labels = torch.tensor([[[1, 2, 1, 3, 1, -1], [1, 3, 3, 1, 0, 0], [1, 2, 2, 3, 4, 4]]])
    degree = Group([unique_roles()]).degree(
        Factorised(torch.zeros(3, 6, 9)), labels, {}, Semantics()
    )
    assert degree[0].tolist() == pytest.approx([3 / 5, 4 / 6, 0])


def test_the_solver_agrees_with_enumerating_the_formula():
    torch.manual_seed(0)
    output = Factorised(torch.randn(40, 3, 9) * 3, torch.arange(3) < torch.randint(1, 4, (40, 1)))
    solved, plain = Group([unique_roles()]), Group([Rule("plain", unique_roles().formula)])
    torch.testing.assert_close(Exact()(solved, output).loss, Exact()(plain, output).loss)
    assert torch.equal(most_probable(solved, output, {}), most_probable(plain, output, {}))


def test_conll_and_json_inputs_are_read_as_the_validation_split_was(folder, tmp_path):
    task, data = load(folder)
    lines = [
        {"words": [row.split()[0] for row in rows], "predicate": at}
        for rows in SENTENCES[24:]
        for at, row in enumerate(rows)
        if "(V*" in row
    ]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, lines)))
    expected = batch_of(task, data.splits["validation"], data.shared)
    gold = expected.pop("y")
    for path in (folder / "dev.conll", tmp_path / "new.jsonl"):
        split, shared = task.read_inputs(path, data.info, LoadContext(), tmp_path)
        torch.testing.assert_close(batch_of(task, split, shared), expected, atol=0, rtol=0)
        assert task.describe(gold, whole_columns(split), data.info)[0] == {
            "words": ["a", "cat", "eats", "man"],
            "predicate": [2],
            "tags": ["B-ARG0", "I-ARG0", "O", "B-ARG1"],
            "spans": [
                {"label": "ARG0", "start": 0, "end": 2, "text": "a cat"},
                {"label": "ARG1", "start": 3, "end": 4, "text": "man"},
            ],
        }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"words": ["a", "dog"], "predicate": 2}, "line 2.*from 0 to 1"),
        ({"words": ["a", "dog"], "predicate": "dog"}, "line 2.*found 'dog'"),
        ({"words": [], "predicate": 0}, "line 2.*list of words"),
    ],
)
def test_a_bad_input_is_named_by_line(folder, tmp_path, row, message):
    task, data = load(folder)
    path = tmp_path / "new.jsonl"
    path.write_text('{"words": "a dog runs", "predicate": [2]}\n' + json.dumps(row))
    with pytest.raises(InputError, match=message):
        task.read_inputs(path, data.info, LoadContext(), tmp_path)


@pytest.mark.slow
def test_gold_ewt_frames_obey_the_rule(folder, corpora):
    names = {"train": "train", "validation": "dev", "test": "test"}
    files = {key: str(corpora / "srl" / f"ewt_{name}.gold_conll.gz") for key, name in names.items()}
    task, data = load(folder, data=files, layer=0)
    assert len(data.splits["validation"]) == 4977
    for split in data.splits.values():
        gold = task.gold_output(as_tensors(split.arrays))
        assert not Group(task.constraints(data.info)).violated(gold[None], {}).any()

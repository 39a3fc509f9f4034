import numpy as np
import pytest
import torch
from torch import nn

from tests.internals import SiameseHead, kinds
from tests.tasks.nli_data import FILES, PAIRS, load, make_task, write_files, write_lines
from tests.tasks.paper_cells import cells_without_effect, paper_algorithms
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.algorithms import Algorithm, Exhaustive, Soft, Static
from tune_constraints.core import InputError, LoadContext, TrainOptions
from tune_constraints.data import Encoder
from tune_constraints.training import Trainer

E, N, C = range(3)
PAIRS_ONLY = ["train", "validation"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("nli"))


@pytest.mark.parametrize(("pairing", "rules"), [("siamese", "minervini"), ("cross", "li")])
def test_the_constraint_moves_the_weights_in_every_cell(folder, pairing, rules):
    task, data = load(folder, pairing=pairing, rules=rules)

    def untrained(algorithm):
        options = TrainOptions(batch_size=8, lr=1e-4)  # Slow, so that every step meets violations.
        return Trainer(task, data, algorithm, options, device="cpu")

    assert untrained(None).evaluate()["violation"] > 0
    assert cells_without_effect(paper_algorithms(), untrained) == []


@pytest.mark.parametrize(
    "slots", [((0, 1),), *(k.slots for r in ("li", "minervini") for k in kinds(r).values())]
)
def test_the_siamese_head_equals_a_layer_on_concatenated_features(slots):
    head, vectors = SiameseHead(5, 7, 0), torch.randn(1 + max(map(max, slots)), 4, 5)
    weight = torch.cat([head.first, head.second, head.difference, head.product], 1)
    pairs = [(vectors[i], vectors[j]) for i, j in slots]
    features = torch.stack([torch.cat([u, v, (u - v).abs(), u * v], 1) for u, v in pairs])
    torch.testing.assert_close(head(vectors, slots), head.output(features @ weight.T + head.bias))


def test_cross_features_are_the_needed_pairs_scaled_by_the_training_pairs(folder):
    _, data = load(folder)
    encoder, context = Encoder(str(folder / "encoder")), LoadContext()
    train = encoder.encode([(p["premise"], p["hypothesis"]) for p in FILES["train"]], context)
    p, h, _ = FILES["validation"][0].values()
    a, b, c = FILES["validation_triples"][0].values()
    for split, kind, texts in [
        ("validation", "pairs", [(p, h), (h, p), (p, p), (h, h)]),
        ("unlabelled_validation", "chains", [(a, b), (b, c), (a, c)]),
    ]:
        found = data.shared["features"][data.splits[split].arrays[kind][0]]
        expected = (encoder.encode(texts, context) - train.mean(0)) / train.std(0)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_siamese_features_are_stored_once_for_each_sentence(folder):
    _, data = load(folder, PAIRS_ONLY, pairing="siamese")
    sentences = {pair[key] for pair in PAIRS for key in ("premise", "hypothesis")}
    assert len(data.shared["features"]) == len(sentences)


def test_transitivity_is_declared_only_with_triples(folder):
    task, data = load(folder, PAIRS_ONLY, data={"unlabelled": "test.jsonl"}, rules="li")
    assert {rule.group for rule in task.constraints(data.info)} == {"symmetry"}
    assert task.outline() is None
    assert {rule.group for rule in make_task(folder, PAIRS_ONLY, rules="li").outline()[0]} == {
        "symmetry"
    }
    task, data = load(folder, [*PAIRS_ONLY, "validation_triples"], rules="li")
    assert {rule.group for rule in task.constraints(data.info)} == {"symmetry", "transitivity"}
    assert {rule.group for rule in task.outline()[0]} == {"symmetry", "transitivity"}


@pytest.mark.parametrize(
    "weights", [(1, 0, 0), (1, 0.1, 0), (1, 0.1, 0.01)], ids=["M", "MU", "MUT"]
)
def test_group_weights_give_the_three_settings_of_li(folder, weights):
    task, data = load(folder, rules="li", pairing="siamese")
    keys = ["symmetry.labelled", "symmetry.unlabelled", "transitivity.unlabelled"]
    loss = Soft(logic="product", implication="residuum", penalty="log")
    algorithm = Algorithm(loss, Exhaustive(), Static(), dict(zip(keys, weights, strict=True)))
    trainer = Trainer(task, data, algorithm, device="cpu")

    def probabilities(split, kind, i, j):
        vectors = data.shared["features"][data.splits[split].arrays[kind].T[[i, j]]]
        return trainer.model(torch.tensor(vectors), ((0, 1),))[0].detach().softmax(-1).T

    ph, hp = (probabilities("train", "pairs", *slot) for slot in [(0, 1), (1, 0)])
    slots = [(0, 1), (1, 0), (1, 2), (0, 2)]
    ab, ba, bc, ac = (probabilities("unlabelled", "triples", *slot) for slot in slots)
    ratios = [ab[E] * bc[E] / ac[E], ab[E] * bc[C] / ac[C]]
    ratios += [ab[N] * bc[E] / (1 - ac[C]), ab[N] * bc[C] / (1 - ac[E])]
    parts = [(ph[C] / hp[C]).log().abs(), (ab[C] / ba[C]).log().abs()]
    parts.append(sum(ratio.log().relu() for ratio in ratios))
    expected = sum(weight * part.mean() for weight, part in zip(weights, parts, strict=True))
    assert trainer.train_epoch()["train_constraint_loss"] == pytest.approx(float(expected), 1e-5)


def test_rho_and_tau_by_hand(folder):
    # (p, h), (h, p) for 12 pairs whose gold labels repeat E, N, C; then (a, b), (b, c), (a, c).
    pairs = [(E, E), (N, C), (C, C), (C, N)] + [(E, N)] * 8
    chains = [(E, E, E), (N, E, C), (C, E, E), (E, N, C)]

    class Scripted(nn.Module):
        def forward(self, vectors, slots):
            return torch.eye(3)[torch.tensor(pairs if len(slots) == 2 else chains).T]

    trainer = Trainer(*load(folder, rules="li"), device="cpu")
    trainer.model = Scripted()
    assert trainer.evaluate() == {
        "performance": 5 / 12,
        "violation": 3 / 16,
        "collapsed": False,
        "items": 16,
        "rho_symmetry": 2 / 12,
        "tau_symmetry": 2 / 3,
        "rho_transitivity": 1 / 4,
        "tau_transitivity": 1 / 2,
    }
    assert trainer.evaluate(enforce=True)["violation"] == 0


def test_the_fingerprint_follows_texts_labels_and_encoder(folder, tmp_path):
    def fingerprint(rows=FILES["train"], **options):
        write_lines(tmp_path / "train.jsonl", rows)
        data = {"train": str(tmp_path / "train.jsonl")}
        return load(folder, PAIRS_ONLY, data, **options)[1].fingerprint()

    *rest, last = FILES["train"]
    changed = [fingerprint([*rest, last | {key: "neutral"}]) for key in last]
    changed += [
        fingerprint(layer=1),
        fingerprint(encoder=make_tiny_encoder(tmp_path / "e", seed=1)),
    ]
    assert fingerprint() == fingerprint(hidden=3)
    assert len({fingerprint(), *changed}) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"finetune": True, "hidden": 8}, "`hidden: 8` has no effect"),
        ({"encoder": "lstm", "layer": 2}, "`layer: 2` has no effect"),
        ({"splits": [*PAIRS_ONLY, "test_triples"]}, "`test` pairs"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(folder, options, message):
    with pytest.raises(InputError, match=message):
        make_task(folder, **options)

import math
import re

import pytest
import torch

from tests.internals import Seq2Seq, Translations, count_mismatch, encode, generate, translate
from tune_constraints import InputError
from tune_constraints.core import LoadContext, TrainOptions
from tune_constraints.data import Source
from tune_constraints.tasks._ste import STE
from tune_constraints.tasks._ste._strings import read_sources
from tune_constraints.training import Trainer

A, B, Z, END = range(4)


def sources(*strings):
    return torch.tensor(encode(strings, labelled=False)["x"])


def test_the_papers_example():
    assert translate("azbzbz") == "zabbbbbb"


def test_long_strings_are_divided_among_the_splits():
    splits = {
        name: generate(name, 6000, 0) for name in ("train", "validation", "test", "unlabelled")
    }
    assert all(re.fullmatch("([ab]z){3,6}", source) for source in splits.pop("train"))
    long = [{s for s in strings if len(s) > 12} for strings in splits.values()]
    assert sum(map(len, long)) == len(set().union(*long)) == 384
    assert sum(len(s) > 12 for s in splits["test"]) / 6000 == pytest.approx(1 / 3, abs=0.02)


def test_the_degree_by_hand():
    labels = torch.tensor([[[Z, A, B, B, B, END]], [[Z, A, B, END, -1, -1]]])
    degree = count_mismatch({"x": sources("azbz")}, labels)
    assert degree.flatten().tolist() == pytest.approx([0, (3 - 1) ** 2 / (4 + 3)])


def test_draws_follow_the_distribution_that_scores_them():
    torch.manual_seed(0)
    model = Seq2Seq(8)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(2)
        model.out.bias[END] += 2
    draws = Translations(model, sources("azbzaz")).sample(20_000, torch.Generator().manual_seed(0))
    _, kinds, counts = draws.labels[:, 0].unique(dim=0, return_inverse=True, return_counts=True)
    for kind in counts.topk(4).indices:
        p = draws.log_probs[kinds == kind][0].sum().exp().item()
        assert counts[kind] / 20_000 == pytest.approx(p, abs=4 * math.sqrt(p / 20_000))


def test_an_output_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    model, gold = Seq2Seq(8), torch.tensor([[[Z, A, END]]])
    alone = Translations(model, sources("az")).log_probs(gold)
    beside = Translations(model, sources("az", "bzbzbzaz")).log_probs(gold.repeat(1, 2, 1))
    assert torch.allclose(alone[0, 0], beside[0, 0], atol=1e-6)


def test_it_learns():
    task = STE(STE.Options(train_size=3000, eval_size=200))
    trainer = Trainer(task, task.load(LoadContext()), options=TrainOptions(lr=0.02, clip_norm=1))
    for _ in range(4):
        trainer.train_epoch()
    metrics = trainer.evaluate()
    assert metrics["performance"] > 0.75
    assert metrics["long_performance"] < metrics["performance"]


def test_inputs_are_checked(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text('azbz\r\n\r\n{"source": "bz"}\r\n')
    assert read_sources(Source(path=str(path))) == ["azbz", "bz"]
    path.write_text("azbz\nabc\n")
    with pytest.raises(InputError, match="line 2"):
        read_sources(Source(path=str(path)))

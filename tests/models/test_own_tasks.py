"""The two tasks on pretrained models in docs/extending.md, which use public names only."""

import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from tests.tiny_encoder import make_tiny_encoder
from tune_constraints import InputError, models
from tune_constraints.core import LoadContext, TrainOptions
from tune_constraints.training import Trainer

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
CODE = "\n".join(re.findall(r"```python\n([^`]*Backbone[^`]*)```", PAGE.read_text()))


@pytest.fixture
def make_task(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_CONSTRAINTS_CACHE", str(tmp_path / "cache"))

    def make(name, lines):
        page = {"__name__": __name__}
        exec(CODE, page)
        path = tmp_path / "data.csv"
        path.write_text("\n".join(lines))
        encoder = make_tiny_encoder(tmp_path / "encoder")
        options = page["TextOptions"](encoder=encoder, train=str(path), validation=str(path))
        return page[name](options)

    return make


def learn(trainer):
    for _ in range(12):
        trainer.train_epoch()
    assert trainer.evaluate()["performance"] == 1


def test_the_page_uses_no_private_name_and_lists_every_public_one():
    assert not re.search(r"[. ]_\w", CODE)
    for name in models.__all__:
        assert getattr(models, name) and f"`{name}`" in PAGE.read_text()


def test_an_own_task_fine_tunes_pretrained_weights(make_task, tmp_path):
    texts = {"a dog runs": "positive", "no cat eats outside": "negative"}
    task = make_task("Sentiment", ["text,label", *[f"{t},{y}" for t, y in texts.items()] * 8])
    data = task.load(LoadContext())
    encoder = Path(task.options.encoder)
    pretrained = transformers.AutoModel.from_pretrained(encoder).embeddings.word_embeddings.weight

    hidden = shutil.move(encoder, tmp_path / "out of a worker's reach")
    trainer = Trainer(task, data, options=TrainOptions(lr=0.01, batch_size=8))
    embeddings = trainer.model.get_input_embeddings()
    assert torch.equal(embeddings.weight.cpu(), pretrained)
    learn(trainer)
    assert not torch.equal(embeddings.weight.cpu(), pretrained)
    shutil.move(hidden, encoder)

    task.export(trainer.model, data.info, tmp_path / "export")
    plain = transformers.pipeline("text-classification", str(tmp_path / "export"))
    assert [found["label"] for found in plain(list(texts))] == ["LABEL_1", "LABEL_0"]


def test_an_own_task_tags_on_frozen_features(make_task, tmp_path):
    rows = ["the dog runs,B-ANIMAL I-ANIMAL O", "no man eats a cat,O O O B-ANIMAL I-ANIMAL"]
    task = make_task("Animals", ["words,tags", *rows * 8])
    data = task.load(LoadContext())
    trainer = Trainer(task, data, options=TrainOptions(lr=0.01, batch_size=8))
    learn(trainer)

    path = tmp_path / "new.txt"
    path.write_text("no man eats a cat\n")
    split, table = task.read_inputs(path, data.info, LoadContext(), tmp_path)
    arrays, table = ({k: torch.tensor(v) for k, v in x.items()} for x in (split.arrays, table))
    labels = task.forward(trainer.model.cpu().eval(), task.collate(arrays, table)).top1().labels[0]
    (described,) = task.describe(labels, arrays, data.info)
    assert described["spans"] == [{"label": "ANIMAL", "start": 3, "end": 5, "text": "a cat"}]

    make_tiny_encoder(task.options.encoder, seed=1)
    with pytest.raises(InputError, match="has changed since this model was trained"):
        task.read_inputs(path, data.info, LoadContext(), tmp_path)

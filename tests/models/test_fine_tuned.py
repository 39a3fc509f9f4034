import json
import shutil

import pytest
import torch
import transformers

from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.core import InputError, LoadContext
from tune_constraints.models import FineTunedBackbone, text_batch

CLASSIFIER = "AutoModelForSequenceClassification"


def test_a_model_is_rebuilt_without_its_folder(tmp_path):
    name = make_tiny_encoder(tmp_path / "model")
    texts = ["a dog runs", "no"]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True)
    expected = transformers.AutoModel.from_pretrained(name)(**tokens.convert_to_tensors("pt"))[0]
    backbone = FineTunedBackbone(name, CLASSIFIER)
    pretrained = backbone.prepare(texts, LoadContext(), id2label=dict(enumerate("xyz")))
    shutil.rmtree(name)
    shared = {key: torch.tensor(array) for key, array in pretrained.shared.items()}
    inputs = text_batch(torch.arange(2), shared)
    model = backbone.model(json.loads(json.dumps(pretrained.info))).eval()
    backbone.initialise(model, shared)
    assert pretrained.missing == ("classifier.bias", "classifier.weight")
    assert model.config.id2label == {0: "x", 1: "y", 2: "z"}
    assert torch.equal(model.base_model(**inputs)[0], expected)


def test_a_model_that_lacks_layers_is_refused(tmp_path):
    config = tmp_path / "config.json"
    make_tiny_encoder(tmp_path)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="lacks 16 of the weights"):
        FineTunedBackbone(str(tmp_path), CLASSIFIER).prepare(["no"], LoadContext())

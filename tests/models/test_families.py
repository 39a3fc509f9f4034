"""Each family of pretrained models, from a sweep through its export to plain transformers."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.internals import cache_folder, only_corrections
from tests.models.families import END_OF_TEXT, FAMILIES, SENTENCEPIECE_FILES, make_model
from tests.sweeps import sweep_in_process
from tests.tasks.nli_data import PAIRS
from tests.tasks.no_code import write_rows
from tests.trial.changes.own_task import as_first_release, small_spec
from tune_constraints import InputError, export_model, load_model
from tune_constraints.core import LoadContext
from tune_constraints.models import Encoder, FineTunedBackbone, load_tokenizer, tokenise_words
from tune_constraints.trial import outputs_from_weights

CLASSIFIER, TAGGER = "AutoModelForSequenceClassification", "AutoModelForTokenClassification"
TEXTS = [
    {"text": "a dog runs outside!", "label": "yes"},
    {"text": "no", "label": "no"},
    {"text": "the zebra sings!!", "label": "yes"},
    {"text": "a man is not inside", "label": "no"},
]
SENTENCES = [
    {"words": ["the", "dog", "runs", "!"], "tags": ["B-X", "I-X", "O", "O"]},
    {"words": ["zebra", "sleeps"], "tags": ["B-X", "O"]},
]
TASKS = {
    "classification": (TEXTS, {"rules": "at_least_one(yes, no)"}),
    "tagging": (SENTENCES, {"rules": "bio"}),
    "nli": (PAIRS[:3], {"finetune": True}),
}
PLAIN = LoadContext()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda family: make_model(tmp_path_factory.mktemp(family) / "model", family))


def spec_of(folder, name, trials=1, **options):
    rows, usual = TASKS[name]
    data = dict.fromkeys(["train", "validation"], write_rows(folder / "rows.jsonl", rows))
    return small_spec({"name": name, "data": data, **usual, **options}, trials)


def exported(folder, name, **options):
    (record,) = sweep_in_process(folder / "out", spec_of(folder, name, **options))
    assert record.status == "completed", record.error
    return export_model(folder / "out", folder / "export", trial=record.trial)


def probabilities(export, rows):
    """[predictions, labels], with the labels in alphabetical order."""
    found = [row["probabilities"] for row in load_model(export).predict(rows, probabilities=True)]
    flat = [each for own in found for each in (own if isinstance(own, list) else [own])]
    return np.array([[each[label] for label in sorted(each)] for each in flat])


def plainly(export, auto_class, inputs, **options):
    """The tokens and the output for a batch, by transformers alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    tokens = tokenizer(inputs, padding=len(inputs) > 1, return_tensors="pt", **options)
    with torch.no_grad():
        return tokens, getattr(transformers, auto_class).from_pretrained(export)(**tokens)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "pegasus"])
def test_a_classifier_predicts_as_plain_transformers_does(tiny, tmp_path, family):
    export = exported(tmp_path, "classification", model=tiny(family))
    ours, texts = probabilities(export, TEXTS), [row["text"] for row in TEXTS]
    close(ours, plainly(export, CLASSIFIER, texts)[1].logits.softmax(-1))
    close(ours[1:2], plainly(export, CLASSIFIER, texts[1:2])[1].logits.softmax(-1))


@pytest.mark.parametrize("family", ["roberta", "deberta-v2", "modernbert", "gpt2", "llama", "t5"])
def test_a_tagger_gets_running_text_and_predicts_as_plain_transformers_does(tiny, tmp_path, family):
    export = exported(tmp_path, "tagging", model=tiny(family))
    words = SENTENCES[0]["words"]
    tokens, output = plainly(export, TAGGER, [words], is_split_into_words=True)
    firsts = [tokens.word_to_tokens(at).start for at in range(len(words))]
    close(probabilities(export, SENTENCES[:1]), output.logits[0, firsts].softmax(-1))
    original = transformers.AutoTokenizer.from_pretrained(tiny(family))
    assert tokens.input_ids[0].tolist() == original(" " + " ".join(words)).input_ids


@pytest.mark.parametrize("family", ["t5", "pegasus", "bart", "gpt2"])
def test_a_siamese_encoder_is_trained_and_exported(tiny, tmp_path, family):
    export = exported(tmp_path, "nli", encoder=tiny(family), pairing="siamese")
    assert probabilities(export, PAIRS[:2]).shape == (2, 3)
    auto = transformers.AutoModelForTextEncoding if family == "t5" else transformers.AutoModel
    before, after = (auto.from_pretrained(name).state_dict() for name in (tiny(family), export))
    ours = load_model(export).model.encoder.state_dict()
    torch.testing.assert_close(after, ours, atol=0, rtol=0)
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert any("att" in key.lower() for key in changed)
    assert any("decoder.layers" in key for key in changed) == (family == "bart")


def test_a_t5_with_no_decoder_can_be_frozen(tiny, tmp_path):
    transformers.T5EncoderModel.from_pretrained(tiny("t5")).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny("t5")).save_pretrained(tmp_path)
    alone, whole = (Encoder(str(n)).encode(["a dog"], PLAIN) for n in (tmp_path, tiny("t5")))
    assert np.array_equal(alone, whole)


def test_frozen_words_have_their_spaces_whatever_the_cache_held(tiny):
    name, words = tiny("modernbert"), ["the", "dog", "runs"]
    with only_corrections(()):
        run_together = Encoder(name).encode_words([words], PLAIN)[0]
    found = Encoder(name).encode_words([words], PLAIN)[0]
    close(found, plainly(name, "AutoModel", [" the dog runs"])[1].last_hidden_state[0, 1:-1])
    assert not np.allclose(found, run_together, atol=0.01)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_real_words_are_tokenised_as_running_text(name):
    words = ["Unbelievably", "tall", "giraffes", "don't", "hum", "in", "U.S.", "zoos", "."]
    expected = transformers.AutoTokenizer.from_pretrained(name)(" " + " ".join(words)).input_ids
    assert tokenise_words(name, [words])["input_ids"][0].tolist() == expected


@pytest.mark.parametrize("stated", [None, 0])
def test_a_decoder_is_padded_with_its_end_of_text(tmp_path, stated):
    name = make_model(tmp_path / "model", "gpt2", pad_token_id=stated)
    export = exported(tmp_path, "classification", model=name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    assert (tokenizer.pad_token, tokenizer.decode([0])) == (END_OF_TEXT, "!")
    assert transformers.AutoConfig.from_pretrained(export).pad_token_id == tokenizer.pad_token_id
    calm, loud = probabilities(export, [{"text": "a dog"}, {"text": "a dog!"}])
    assert not np.allclose(calm, loud, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "new"),
    [("bart", "classification_head."), ("t5", "classification_head."), ("modernbert", "classif")],
)
def test_a_new_head_keeps_nothing_of_the_old_one_and_all_of_the_rest(tmp_path, family, new):
    backbone = FineTunedBackbone(make_model(tmp_path / "model", family, CLASSIFIER), CLASSIFIER)
    kept, fresh = (backbone.prepare(["no"], PLAIN, keep_head=keep).shared for keep in (True, False))
    head = {key for key in kept if key.startswith(f"pretrained.{new}")}
    assert head and kept.keys() - fresh.keys() == head


@pytest.mark.parametrize(
    ("family", "layer", "cause"),
    [("gpt2", -1, "is a decoder"), ("llama", -1, "is a decoder"), ("bert", 0, "layer 0")]
    + [(family, -1, None) for family in ("bert", "modernbert", "bart", "t5")],
)
def test_cls_pooling_warns_just_where_texts_get_the_same_features(
    tiny, caplog, family, layer, cause
):
    encoder = Encoder(tiny(family), layer=layer, pooling="cls")
    for _ in ("cold", "warm"):
        caplog.clear()
        first, second = encoder.encode(["a dog runs", "a cat sleeps"], PLAIN)
        assert np.allclose(first, second, atol=1e-6) == bool(cause)
        assert cause in caplog.text if cause else "pooling" not in caplog.text


def test_cls_pooling_of_a_fine_tuned_decoder_warns(tiny, tmp_path, caplog):
    exported(tmp_path, "nli", encoder=tiny("gpt2"), pairing="siamese", pooling="cls")
    assert "is a decoder" in caplog.text


def test_a_damaged_sentencepiece_file_is_named_as_the_cause(tmp_path):
    name = make_model(tmp_path / "model", "t5")
    Path(name, SENTENCEPIECE_FILES["t5"]).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="not a whole SentencePiece model"):
        load_tokenizer(name)


@pytest.mark.parametrize(
    ("correction", "family", "task", "key"),
    [
        ("word-spaces", "modernbert", "tagging", "encoder"),
        ("word-spaces", "modernbert", "tagging", "model"),
        ("padding-token", "gpt2", "classification", "model"),
        ("new-head", "bart", "classification", "model"),
    ],
)
def test_a_model_from_before_a_correction_reads_text_as_it_was_trained(
    tmp_path, caplog, correction, family, task, key
):
    options = {key: make_model(tmp_path / "model", family, CLASSIFIER)}
    if key == "model":
        options["keep_head"] = False
    out, rows = tmp_path / "out", TASKS[task][0]
    with only_corrections(()):
        (record,) = sweep_in_process(out, spec_of(tmp_path, task, **options))
    as_first_release(out)
    export = export_model(out, tmp_path / "export", trial=record.trial)
    description = json.loads((export / "export.json").read_text())
    del description["corrections"]
    (export / "export.json").write_text(json.dumps(description))

    found = probabilities(export, rows)
    if key == "model" and task == "tagging":
        tokens, output = plainly(export, TAGGER, [rows[0]["words"]], is_split_into_words=True)
        assert not any(token.startswith("Ġ") for token in tokens.tokens())
        close(found[:1], output.logits[0, 1:2].softmax(-1))
    elif key == "encoder":
        assert {path.parent.name for path in cache_folder().rglob("*.npz")} == {"words"}
    elif family == "gpt2":
        close(*probabilities(export, [{"text": "a dog"}, {"text": "a dog!"}]))
    outputs_from_weights(out, record.trial)
    assert "do not quite add up" not in caplog.text
    with pytest.raises(InputError, match=f"before the correction {correction} "):
        sweep_in_process(out, spec_of(tmp_path, task, trials=2, **options))

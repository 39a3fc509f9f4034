import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, GPT2Config, GPT2Model

from tests.internals import patch_internal
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.core import InputError, LoadContext
from tune_constraints.models import Encoder, Standardiser, tokenise, tokenise_words

TEXTS = ["a dog runs", "the zebra sleeps outside", ("a man", "no cat eats"), "a dog runs", "x"]
PLAIN = LoadContext()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return make_tiny_encoder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_CONSTRAINTS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Remote:
    """A `map` that pickles its function as a cluster does, counts texts, and can be cut off."""

    def __init__(self, shards=None):
        self.shards, self.texts = shards, 0

    def __call__(self, job, shards):
        job = pickle.loads(pickle.dumps(job))
        for at, shard in enumerate(shards):
            if at == self.shards:
                raise KeyboardInterrupt
            self.texts += len(shard)
            yield job(shard)


def reference(name, text, layer=-1, **options):
    """One text through plain transformers: hidden states [L, D] and each token's word."""
    words = isinstance(text, list)
    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=words)
    inputs = tokenizer([text], is_split_into_words=words, return_tensors="pt", **options)
    with torch.no_grad():
        model = AutoModel.from_pretrained(name, use_kernels=False)
        output = model(**inputs, output_hidden_states=True)
    return output.hidden_states[layer][0].numpy(), np.array(inputs.word_ids())


def word_reference(name, words, layer=-1):
    hidden, owners = reference(name, words, layer)
    return np.stack([hidden[owners == at].mean(0) for at in range(len(words))])


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("layer", "pooling"), [(-1, "mean"), (1, "cls"), (0, "mean")])
def test_features_equal_plain_transformers(tiny, layer, pooling):
    found = Encoder(tiny, layer=layer, pooling=pooling).encode(TEXTS, PLAIN)
    hidden = [reference(tiny, text, layer)[0] for text in TEXTS]
    assert found.dtype == np.float32
    close(found, [h.mean(0) if pooling == "mean" else h[0] for h in hidden])


@pytest.mark.parametrize("layer", [1, 2])
def test_a_model_whose_layers_cannot_be_cut(tiny, tmp_path, layer):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    tokenizer.save_pretrained(tmp_path)
    config = GPT2Config(vocab_size=len(tokenizer), n_embd=8, n_layer=2, n_head=2, n_positions=64)
    GPT2Model(config).save_pretrained(tmp_path)
    found = Encoder(str(tmp_path), layer=layer).encode(TEXTS[:2], LoadContext(map=Remote()))
    close(found, [reference(tmp_path, text, layer)[0].mean(0) for text in TEXTS[:2]])


def test_words_stay_aligned(tiny):
    sentences = [["the", "zebra's", "dog"], [], ["a", "\u200b", "cat"]]
    features, offsets = Encoder(tiny).encode_words(sentences, PLAIN)
    assert offsets.tolist() == [0, 3, 3, 6]
    close(features[:3], word_reference(tiny, sentences[0]))
    close(features[3:], word_reference(tiny, ["a", "[UNK]", "cat"]))


def test_long_sentences_are_encoded_in_windows(tiny, caplog):
    windows = [["a", "dog", "runs"], ["xyz", "cat"], ["the"]]
    words = [word for window in windows for word in window]
    features, _ = Encoder(tiny, max_length=6).encode_words([words], PLAIN)
    close(features, np.concatenate([word_reference(tiny, window) for window in windows]))
    assert "1 of 1 texts are over 6 tokens" in caplog.text


def test_truncation_is_counted_from_a_warm_cache_too(tiny, caplog):
    for _ in range(2):
        caplog.clear()
        found = Encoder(tiny, max_length=5).encode(["a dog runs", "a dog runs outside"], PLAIN)
        close(found[0], found[1])
        assert "1 of 2 texts are over 5 tokens and were truncated" in caplog.text


def test_each_distinct_text_runs_once(tiny):
    remote, seen = Remote(), []
    context = LoadContext(remote, lambda description, *counts: seen.append(counts))
    first = Encoder(tiny).encode(TEXTS, context)
    assert remote.texts == 4 and seen[-1] == (4, 4)
    again = Encoder(tiny, layer=2).encode(["new", *TEXTS[::-1]], context)
    assert remote.texts == 5
    assert np.array_equal(again[1:], first[::-1])


def test_interrupted_and_damaged_shards(tiny, cache, monkeypatch):
    patch_internal(monkeypatch, "SHARD_TOKENS", 1)
    encoder, remote = Encoder(tiny), Remote()
    with pytest.raises(KeyboardInterrupt):
        encoder.encode(TEXTS, LoadContext(Remote(shards=3)))
    whole = encoder.encode(TEXTS, LoadContext(remote))
    assert remote.texts == 1

    cut, flipped, *_ = cache.rglob("*.npz")
    cut.write_bytes(cut.read_bytes()[:200])
    content, row = flipped.read_bytes(), np.load(flipped)["features"].tobytes()
    flipped.write_bytes(content.replace(row, bytes(len(row))))
    assert np.array_equal(encoder.encode(TEXTS, LoadContext(remote)), whole)
    assert remote.texts == 3


def test_racing_writers_leave_a_whole_cache(tiny, cache):
    encoder, remote = Encoder(tiny), Remote()

    def overtaken(job, shards):
        with ThreadPoolExecutor() as pool:
            pool.submit(encoder.encode, TEXTS, PLAIN).result()
        return map(job, shards)

    first = encoder.encode(TEXTS, LoadContext(overtaken))
    assert np.array_equal(encoder.encode(TEXTS, LoadContext(remote)), first)
    assert remote.texts == 0 and len(list(cache.rglob("texts/*"))) == 1


def test_an_unwritable_cache_only_warns(tiny, cache, caplog):
    cache.write_text("a file where the folder should be")
    close(Encoder(tiny).encode(["x"], PLAIN)[0], reference(tiny, "x")[0].mean(0))
    assert "TUNE_CONSTRAINTS_CACHE" in caplog.text


@pytest.mark.slow
def test_a_warm_cache_imports_nothing_heavy(tiny):
    expected = Encoder(tiny).encode(["x"], PLAIN).tolist()
    script = f"""if True:
        import sys
        from tune_constraints.core import LoadContext
        from tune_constraints.data import Encoder
        print(Encoder({tiny!r}).encode(["x"], LoadContext(map=None)).tolist())
        assert not {{"torch", "transformers", "datasets"}} & set(sys.modules)"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == expected


def test_identity_follows_content_and_options(tiny, tmp_path):
    assert Encoder(str(shutil.copytree(tiny, tmp_path / "copy"))).identity == Encoder(tiny).identity
    others = [Encoder(tiny, **o) for o in ({}, {"layer": 1}, {"pooling": "cls"}, {"max_length": 9})]
    others.append(Encoder(make_tiny_encoder(tmp_path / "copy", seed=1)))
    assert len({encoder.identity for encoder in others}) == 5


def test_bad_models_and_options(tiny, tmp_path):
    with pytest.raises(InputError, match=r"has 2 layers.*found 3"):
        Encoder(tiny, layer=3)
    with pytest.raises(InputError, match="max_length: expected 5 to 64"):
        Encoder(tiny, max_length=65)
    with pytest.raises(
        InputError, match="cannot load the configuration of the model 'no such/m/x'"
    ):
        Encoder("no such/m/x")
    with pytest.raises(InputError, match=r"has no config\.json"):
        Encoder(str(tmp_path))
    shutil.copy(Path(tiny, "config.json"), tmp_path)
    with pytest.raises(InputError, match="cannot load the tokenizer"):
        Encoder(str(tmp_path))
    config = shutil.copytree(tiny, tmp_path / "deeper") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="lacks 16 of the weights"):
        Encoder(str(config.parent)).encode(["x"], PLAIN)


def test_tokenise_equals_the_tokenizer(tiny):
    found = tokenise(tiny, TEXTS, max_length=8)
    expected = AutoTokenizer.from_pretrained(tiny)(
        TEXTS, padding=True, truncation=True, max_length=8
    )
    assert found["input_ids"].tolist() == expected["input_ids"]
    assert found["token_type_ids"].tolist() == expected["token_type_ids"]
    assert found["lengths"].tolist() == list(map(sum, expected["attention_mask"]))


def test_tokenise_words_marks_the_words_cut_off(tiny):
    found = tokenise_words(tiny, [["xy", "", "dog", "runs"], ["cat"]], max_length=6)
    assert found["word_starts"].tolist() == [[1, 3, 4, -1], [1, -1, -1, -1]]
    assert (found["word_counts"].tolist(), found["lengths"].tolist()) == ([4, 1], [6, 3])


def test_standardiser():
    standardiser = Standardiser.fit(np.array([[1, 5], [5, 5]], np.float32))
    restored = Standardiser.from_json(json.loads(json.dumps(standardiser.to_json())))
    assert restored.apply(np.array([[7, 6], [3, 5]])).tolist() == [[2, 1], [0, 0]]


@pytest.mark.hub
def test_roberta_words_have_their_leading_space():
    name, words = "FacebookAI/roberta-base", ["Unbelievably", "tall", "giraffes", "hum", "."]
    encoder = Encoder(name, layer=2)
    assert encoder.max_length == 512
    close(encoder.encode_words([words], PLAIN)[0], word_reference(name, words, 2))
    ids = tokenise_words(name, [words[:4]])["input_ids"][0].tolist()
    assert ids == AutoTokenizer.from_pretrained(name)(" " + " ".join(words[:4]))["input_ids"]


@pytest.mark.cuda
def test_the_gpu_agrees_with_the_cpu(tiny):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    close(Encoder(tiny).encode(TEXTS, PLAIN), [reference(tiny, t)[0].mean(0) for t in TEXTS])
    assert torch.cuda.max_memory_allocated() > before

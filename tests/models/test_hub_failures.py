"""A model's file is absent only if the hub said so."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.local_hub import REPOSITORY, client_environment, commit_of, files_of, local_hub
from tests.tiny_encoder import make_tiny_encoder
from tests.tiny_writers import save_writer

pytestmark = pytest.mark.slow

SCRIPT = """
import contextlib, json, sys, time
import huggingface_hub, transformers
from tune_constraints import InputError, models
from tune_constraints.core import LoadContext

time.sleep = lambda seconds: None  # The hub's client waits 23 s before it gives up.
TEXTS = ["The Dog runs zork", "a cat " * 30]

def generation(name, revision):
    backbone = models.GenerativeBackbone(name, revision=revision, lora=models.Lora())
    info = backbone.prepare().info
    total = sum(p.sum().item() for p in backbone.model(info).parameters() if not p.requires_grad)
    tokenizer = backbone.tokenizer(info)
    return [info["end_ids"], tokenizer.chat_template and tokenizer.get_chat_template(), total]

def frozen(name, revision):
    features = models.Encoder(name, revision=revision).encode(TEXTS, LoadContext())
    return features.round(4).tolist()

def fine_tuned(name, revision):
    prepared = models.FineTunedBackbone(name, revision=revision).prepare(TEXTS, LoadContext())
    return prepared.shared["input_ids"].tolist()

def transformer(name, revision):
    model = models.load_transformer(name, "AutoModelForCausalLM", revision)
    return model.generation_config.eos_token_id

def as_another_program(name, revision):
    for loader in (transformers.AutoTokenizer, transformers.AutoModel):
        with contextlib.suppress(Exception):
            loader.from_pretrained(name, revision=revision)

def download(name, revision):
    huggingface_hub.snapshot_download(name, revision=revision)

def attempt(function, name, revision):
    try:
        return globals()[function](name, revision)
    except InputError as error:
        return str(error)

print(json.dumps([attempt(*call) for call in json.loads(sys.argv[1])]))
"""

# The loader, the model, the file that the hub fails to give, and its status.
CASES = [
    ("generation", "writer", "chat_template.jinja", 429),
    ("generation", "writer", "generation_config.json", 503),
    ("generation", "writer", "tokenizer_config.json", 500),
    ("generation", "writer", "model.safetensors", 503),
    ("generation", "shards", "model-00002-of-00002.safetensors", 503),
    ("generation", "shards", "additional_chat_templates/tools.jinja", 403),
    ("transformer", "writer", "generation_config.json", 429),
    ("frozen", "encoder", "tokenizer_config.json", 503),
    ("frozen", "encoder", "tokenizer.json", 429),
    ("fine_tuned", "encoder", "tokenizer_config.json", 429),
    ("fine_tuned", "older", "vocab.txt", 503),
    ("fine_tuned", "older", "added_tokens.json", 503),
    ("fine_tuned", "older", "special_tokens_map.json", 503),
]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def run(environment, calls):
    command = [sys.executable, "-c", SCRIPT, json.dumps(calls)]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    import transformers

    root = tmp_path_factory.mktemp("models")
    for name in ("writer", "shards"):
        save_writer("llama", root / name)
    model = transformers.AutoModelForCausalLM.from_pretrained(root / "writer")
    (root / "shards/model.safetensors").unlink()
    model.save_pretrained(root / "shards", max_shard_size="30KB")
    (root / "shards/additional_chat_templates").mkdir()
    (root / "shards/additional_chat_templates/tools.jinja").write_text("{{ tools }}")
    for name in ("encoder", "older"):
        make_tiny_encoder(root / name, layers=1, max_length=24)
    # A tokenizer in the files of transformers 4.
    older = root / "older"
    vocabulary = json.loads((older / "tokenizer.json").read_text())["model"]["vocab"]
    *words, _ = sorted(vocabulary, key=vocabulary.get)
    (older / "tokenizer.json").unlink()
    (older / "vocab.txt").write_text("\n".join(words))
    (older / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    (older / "added_tokens.json").write_text(json.dumps({"zork": len(words)}))
    (older / "special_tokens_map.json").write_text('{"cls_token": "[MASK]"}')
    return {path.name: path for path in root.iterdir()}


@pytest.fixture(scope="module")
def outcomes(folders, tmp_path_factory):
    """For each case, what loading gives at each moment. Each has its own commit."""
    tags = {f"case{at}": files_of(folders[case[1]]) for at, case in enumerate(CASES)}
    failing = {(commit_of(tag), case[2]): case[3] for tag, case in zip(tags, CASES, strict=True)}
    calls = [(case[0], REPOSITORY, tag) for tag, case in zip(tags, CASES, strict=True)]
    from_folders = [(case[0], str(folders[case[1]]), None) for case in CASES]
    bare = files_of(folders["writer"])
    del bare["chat_template.jinja"], bare["generation_config.json"]
    mirrored = {"asked": bare, "listed": bare}
    of_mirror = [("generation", REPOSITORY, tag) for tag in mirrored]
    with local_hub(tags | mirrored, failing, mirrored) as (endpoint, asked):
        online = client_environment(tmp_path_factory.mktemp("home"), endpoint)
        leave_partial_caches = [("as_another_program", REPOSITORY, tag) for tag in tags]
        others = [*leave_partial_caches, ("download", REPOSITORY, "listed"), of_mirror[0]]
        found = {"failing": run(online, calls + others)}
        found["partial"] = run(online | OFFLINE, calls + of_mirror)
        failing.clear()
        found["recovered"] = run(online, calls)
        asked.clear()
        both = run(online, calls + from_folders)
        found |= {"cached": both, "folder": both[len(calls) :], "asked": [asked] * len(calls)}
    by_case = {case: {key: own[at] for key, own in found.items()} for at, case in enumerate(CASES)}
    return by_case | {"mirror": (found["failing"][-1], found["partial"][-2:])}


each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[2]}")


@each_case
def test_a_file_that_the_hub_fails_to_give_is_an_error(outcomes, case):
    _, _, file, status = case
    message = f"no record of {file}, and the hub answered with status {status}"
    assert message in outcomes[case]["failing"]


@each_case
def test_a_partial_cache_is_refused_offline(outcomes, case):
    assert "is off under HF_HUB_OFFLINE" in outcomes[case]["partial"]


@each_case
def test_a_partial_cache_is_completed_and_then_needs_no_hub(outcomes, case):
    found = outcomes[case]
    assert isinstance(found["folder"], list)
    assert found["recovered"] == found["cached"] == found["folder"]
    assert found["asked"] == []


def test_absent_files_are_remembered_from_a_mirror_and_from_hf_download(outcomes):
    online, offline = outcomes["mirror"]
    assert online[:2] == [[1], None]
    assert offline == [online] * 2


def test_a_server_without_the_model_cannot_say_that_a_file_is_absent(monkeypatch, tmp_path):
    from huggingface_hub import constants

    from tests.internals import HubFiles

    commit = commit_of("main")
    failing = {(commit, "config.json"): 404}
    with local_hub({"main": {"config.json": b"{}"}}, failing, ["main"]) as (endpoint, _):
        address = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        files = HubFiles(REPOSITORY, commit)
        with pytest.raises(OSError, match="answered with status 404"):
            files.fetch("chat_template.jinja")
        failing.clear()
        assert files.fetch("chat_template.jinja") is None


def test_a_damaged_generation_config_is_not_taken_for_none(tmp_path):
    from tune_constraints import InputError
    from tune_constraints.models import GenerativeBackbone

    folder = save_writer("llama", tmp_path)
    Path(folder, "generation_config.json").write_text('{"eos_token_id": [1,')
    with pytest.raises(InputError, match=r"generation settings .*not a valid JSON"):
        GenerativeBackbone(folder).prepare()

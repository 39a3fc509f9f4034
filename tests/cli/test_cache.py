"""The `cache` command, on features that real encoders have stored."""

import json
import os
import time

import pandas as pd
import pytest

from tests.cli.test_commands import cli  # noqa: F401
from tests.internals import cache_entries, features_folder, without_objects
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.core import LoadContext
from tune_constraints.data import Source, read_records
from tune_constraints.models import Encoder

DAY = 86400


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return str(make_tiny_encoder(tmp_path_factory.mktemp("tiny")))


def encode(model, layer):
    encoder = Encoder(model, layer=layer)
    encoder.encode(["a dog runs", "no cat eats"], LoadContext())
    return encoder.identity[:32]


@pytest.fixture
def ids(tiny):
    """The folders of features that were last used 1, 10 and 100 days ago."""
    names = [encode(tiny, layer) for layer in range(3)]
    for name, days in zip(names, (1, 10, 100), strict=True):
        for path in (features_folder() / name).rglob("*"):
            os.utime(path, (time.time() - days * DAY,) * 2)
    return names


@pytest.fixture
def cache(cli):  # noqa: F811
    def call(*arguments, expect=0):
        output = cli("cache", "--format", "json", *arguments, expect=expect)
        return output.err if expect else json.loads(output.out)

    return call


def kept():
    return {path.name for path in features_folder().iterdir()}


def test_the_list_names_each_encoder_with_its_size(cache, ids, tiny):
    rows = cache()
    assert [row["id"] for row in rows] == [name[:8] for name in ids]
    assert {row["model"] for row in rows} == {tiny}
    assert rows[1]["options"].startswith("layer 1, mean pooling")
    files = [path for path in features_folder().rglob("*") if path.is_file()]
    assert sum(row["bytes"] for row in rows) == sum(path.stat().st_size for path in files)
    assert len(cache("--unused-for", "5d")) == 2
    assert kept() == set(ids)


def test_reading_features_counts_as_using_them(cache, ids, tiny):
    encode(tiny, 2)
    assert [row["id"] for row in cache("--prune", "--unused-for", "5d")] == [ids[1][:8]]
    assert kept() == {ids[0], ids[2]}


def test_pruning_to_a_size_keeps_the_latest(cache, ids):
    first, second, _ = cache_entries()
    cache("--prune", "--beyond", f"{first.size + second.size}B")
    assert kept() == set(ids[:2])


def test_only_our_files_are_deleted_also_those_of_a_release_that_left_no_note(cache, ids):
    (features_folder() / ids[0] / "about.json").unlink()
    theirs = {features_folder() / "notes.txt", features_folder() / ids[1] / "texts" / "mine.npz"}
    for path in theirs:
        path.write_text("the user's")
    assert [row["model"] for row in cache("--prune", ids[0][:8])] == [""]
    assert ids[0] not in kept()
    cache("--prune")
    assert {path for path in features_folder().rglob("*") if path.is_file()} == theirs
    assert cache() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--unused-for", "30"], "a duration such as 12h or 30d, found '30'"),
        (["--beyond", "20"], "a size such as 500MB or 20GB, found '20'"),
        (["--beyond", "-1GB"], "a size such as"),
        (["roberta"], "id, kind or model"),
    ],
)
def test_a_mistake_deletes_nothing(cache, ids, arguments, message):
    assert message in cache("--prune", *arguments, expect=2)
    assert kept() == set(ids)


def test_an_empty_cache_is_a_table_with_no_rows(cli):  # noqa: F811
    output = cli("cache")
    assert "last_used" in output.out
    assert str(features_folder().parent) in output.err


def store_tables():
    frame = pd.DataFrame({"text": ["a dog", "no cat"], "label": ["a", "b"]})
    data = {"train": frame, "validation": frame[::-1]}
    task = {"name": "classification", "encoder": "any", "rules": ["a -> not b"], "data": data}
    return without_objects({"task": task})["task"]["data"]


def test_tables_are_listed_and_pruned(cache, ids):
    paths = store_tables()
    rows = cache()[:2]
    assert {row["options"] for row in rows} == {"train: text, label", "validation: text, label"}
    assert sum(row["bytes"] for row in rows) == sum(map(os.path.getsize, paths.values()))
    assert len(cache("--prune", "tables")) == 2
    assert not any(map(os.path.exists, paths.values())) and kept() == set(ids)


def test_reading_a_table_counts_as_using_it(cache):
    paths = store_tables()
    for path in paths.values():
        os.utime(path, (0, 0))
    read_records([Source(path=paths["train"])], {"text": ["text"]}, setting="task.data.train")
    assert [row["options"] for row in cache("--unused-for", "5d")] == ["validation: text, label"]


def test_features_and_tables_are_private_also_in_folders_that_were_not(tiny):
    root = features_folder().parent
    for name in ("features", "tables"):
        (root / name).mkdir()
        (root / name).chmod(0o755)
    encode(tiny, 0)
    store_tables()
    paths = [path for name in ("features", "tables") for path in root.glob(f"{name}/**/*")]
    modes = {(p.is_dir(), p.stat().st_mode & 0o777) for p in [*paths, *(p.parent for p in paths)]}
    assert modes == {(True, 0o700), (False, 0o600)}

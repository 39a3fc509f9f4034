"""A data set's `revision` holds when the hub is out of reach."""

import json
import subprocess
import sys

from tests.local_hub import REPOSITORY, client_environment, commit_of, local_hub

SCRIPT = f"""
import json, sys
from tune_constraints.core import InputError
from tune_constraints.data import Source, read_records

def read(revision):
    source = Source(hub={REPOSITORY!r}, split="train", revision=revision)
    try:
        return read_records([source], {{"text": ["text"]}}, setting="train").texts("text")[0]
    except InputError as error:
        return str(error)

print(json.dumps([read(revision) for revision in sys.argv[1:]]))
"""


def read(environment, *revisions):
    command = [sys.executable, "-c", SCRIPT, *revisions]
    return json.loads(subprocess.check_output(command, env=environment))


def test_offline_it_gives_that_revision_or_says_that_it_is_not_cached(tmp_path):
    tags = {
        tag: {"README.md": b"Texts", "train.csv": f"text\nfrom {tag}\n".encode()}
        for tag in ("v1", "v2", "v3")
    }
    with local_hub(tags) as (endpoint, _):
        environment = client_environment(tmp_path, endpoint)
        assert read(environment, "v1", "v2") == ["from v1", "from v2"]
    offline = environment | {"HF_HUB_OFFLINE": "1"}
    *cached, by_tag, by_commit = read(offline, "v1", commit_of("v1"), "v2", "v3", commit_of("v3"))
    assert cached == ["from v1", "from v1", "from v2"]
    assert "the local cache lacks the revision 'v3'" in by_tag
    assert f"the local cache lacks the revision '{commit_of('v3')}'" in by_commit

"""What a killed process leaves is removed by a later one, and nothing else is."""

import os
import subprocess
import sys
import time

import pytest

from tests.internals import (
    CheckpointStore,
    SweepFolder,
    UserCode,
    atomic_path,
    delete_spare,
    write_atomically,
)

KILLED_WHILE_WRITING = """
import os, sys
from pathlib import Path
from tune_constraints.core._files import atomic_path
out = Path(sys.argv[1])
with atomic_path(out / "a-0.model.safetensors") as file, atomic_path(out / "model") as folder:
    file.touch()
    folder.mkdir()
    (folder / "weights").touch()
    os._exit(0)
"""

USES_SCRATCH = """
import os, sys
from tune_constraints.core._files import lasting_scratch_folder
folder = lasting_scratch_folder("code")
if os.fork() == 0:
    sys.exit()
os.wait()
assert folder.is_dir()
"""


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_write_is_removed_once_it_has_stalled(out):
    def age(paths):
        for path in paths:
            os.utime(path, (time.time() - 3600,) * 2)

    (out / "download.1234abcd.partial").touch()
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, out], check=True)
    write_atomically(out / "table.csv", b"")
    delete_spare(CheckpointStore(str(out)), [])
    assert len(names(out)) == 4
    age(out.iterdir())  # The folder's content stays fresh.
    write_atomically(out / "table.csv", b"")
    assert [name.split(".")[0] for name in names(out)] == ["download", "model", "table"]
    age(out.rglob("*"))
    write_atomically(out / "table.csv", b"")
    assert names(out) == ["download.1234abcd.partial", "table.csv"]


def test_scratch_goes_with_its_process_and_not_with_a_fork(out):
    environment = os.environ | {"TMPDIR": str(out)}
    subprocess.run([sys.executable, "-c", USES_SCRATCH], check=True, env=environment)
    assert not names(out)


def test_stored_code_has_one_folder_however_often_it_is_loaded():
    first, again, other = (UserCode.unpack({"mine.py": f"x = {x}"}).base for x in (1, 1, 2))
    assert first == again != other
    assert (first / "mine.py").read_text() == "x = 1"


def test_a_driver_clears_its_own_folder_whoever_wrote_there(out):
    folder = SweepFolder(out)
    (out / "checkpoints").mkdir()
    for name in ("manifest.json.1234abcd.partial", "notes.partial", f"checkpoints/{'0' * 32}.mark"):
        (out / name).touch()
    with atomic_path(out / "checkpoints" / "a-0.epoch1.safetensors") as partial:
        partial.touch()
        with folder.drive():
            delete_spare(CheckpointStore(str(out / "checkpoints"), folder._claim), [])
        assert names(out) == ["checkpoints", "notes.partial"]
        assert not names(out / "checkpoints")
        partial.touch()

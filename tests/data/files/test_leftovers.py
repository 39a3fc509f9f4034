"""What a killed process leaves is removed by a later one, and nothing else is."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import pytest

from tests.internals import (
    CheckpointStore,
    SweepFolder,
    atomic_path,
    delete_spare,
    scratch_folder,
    write_atomically,
)
from tune_constraints.core import _files as _owner

AT_WORK = """
import sys
from pathlib import Path
from tune_constraints.core._files import atomic_path, lasting_scratch_folder
out = Path(sys.argv[1])
(lasting_scratch_folder() / "task.py").touch()
with atomic_path(out / "a-0.model.safetensors") as file, atomic_path(out / "model") as folder:
    file.touch()
    folder.mkdir()
    (folder / "weights").touch()
    print(flush=True)
    input()
"""


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "tmp"


@contextmanager
def at_work(out):
    """A process with two writes under way and a scratch folder. It is killed after the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", AT_WORK, out], **pipes) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_live_process_keeps_its_files_and_a_killed_one_does_not(out, temporary):
    def next_run():
        with scratch_folder():
            write_atomically(out / "table.csv", b"")

    (out / "download.1234abcd.partial").touch()
    (temporary / "tc-mine").mkdir()
    with at_work(out):
        next_run()
        delete_spare(CheckpointStore(str(out)), [])
        assert (len(names(out)), len(names(temporary))) == (4, 2)
    next_run()
    assert names(out) == ["download.1234abcd.partial", "table.csv"]
    assert names(temporary) == ["tc-mine"]


def test_another_hosts_write_is_removed_once_it_has_stalled(out, temporary, monkeypatch):
    with at_work(out):
        pass
    monkeypatch.setattr(_owner.socket, "gethostname", lambda: "another-host")
    for path in out.iterdir():  # The folder's content stays fresh.
        os.utime(path, (time.time() - 3600,) * 2)
    with scratch_folder():
        write_atomically(out / "table.csv", b"")
    assert [name.split(".")[0] for name in names(out)] == ["model", "table"]
    assert len(names(temporary)) == 1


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

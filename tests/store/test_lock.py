"""One driver to a folder, also on a file system that has no `flock`."""

import errno
import fcntl
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.internals import Manifest, SweepFolder
from tune_constraints import InputError, SweepError

pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")

KILLED_WITHOUT_FLOCK = """
import errno, fcntl, os, socket, sys
def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: sys.argv[2]
from tune_constraints.store._folder import SweepFolder
with SweepFolder(sys.argv[1]).drive() as ledger:
    ledger.start({"loss": "none"}, 0, "search")
    os._exit(0)
"""


def new_sweep(tmp_path):
    folder = SweepFolder(tmp_path / "sweep")
    with folder.drive():
        folder.write_manifest(Manifest(id="x", name="x", task="toy", created="", spec={}))
    return folder


def without_flock(monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.slow
@pytest.mark.parametrize("host", [socket.gethostname(), "another-host"], ids=["same", "another"])
def test_a_killed_drivers_sweep_is_continued(tmp_path, monkeypatch, host):
    without_flock(monkeypatch)
    folder = new_sweep(tmp_path)
    subprocess.run([sys.executable, "-c", KILLED_WITHOUT_FLOCK, folder.path, host], check=True)
    if host == "another-host":
        with pytest.raises(InputError, match=r"delete driver\.lock"), folder.drive():
            pass
        (folder.path / "driver.lock").unlink()
    with folder.drive() as ledger:
        ledger.start({"loss": "none"}, 1, "search")
    assert [record.seed for record in folder.trials()] == [0, 1]
    assert not folder.is_running()


def test_a_live_driver_keeps_its_folder(tmp_path, monkeypatch):
    def drive_too():
        with SweepFolder(folder.path).drive():
            pass

    without_flock(monkeypatch)
    folder = new_sweep(tmp_path)
    with folder.drive() as ledger, ThreadPoolExecutor(1) as pool:
        with pytest.raises(InputError, match="another driver"):
            pool.submit(drive_too).result()
        assert folder.is_running()
        ledger.start({"loss": "none"}, 0, "search")


def test_a_folder_that_was_never_used_is_removed(tmp_path, monkeypatch):
    without_flock(monkeypatch)
    with SweepFolder(tmp_path / "new").drive():
        assert SweepFolder(tmp_path / "new").is_running()
    assert not list(tmp_path.iterdir())


def test_a_driver_that_has_lost_its_folder_records_nothing_more(tmp_path, monkeypatch):
    """As on Lustre with `localflock`, where each host's lock succeeds."""
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    folder = new_sweep(tmp_path)
    with folder.drive() as first:
        first.start({"loss": "none"}, 0, "search")
        with SweepFolder(folder.path).drive() as second:
            with pytest.raises(SweepError, match="another driver has taken it over"):
                first.start({"loss": "none"}, 1, "search")
            second.start({"loss": "none"}, 2, "search")
    assert [record.seed for record in folder.trials()] == [0, 2]

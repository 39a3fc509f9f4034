"""One driver to a folder, also on a file system that has no `flock`."""

import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.internals import Manifest, SweepFolder, patch_internal
from tune_constraints import InputError, SweepError

LEASE_SECONDS = 2.0

KILLED_ON_ANOTHER_HOST = f"""
import errno, fcntl, os, socket, sys
def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "another-host"
from tune_constraints.store import _lock
from tune_constraints.store._folder import SweepFolder
_lock.LEASE_SECONDS = {LEASE_SECONDS}
with SweepFolder(sys.argv[1]).drive() as ledger:
    ledger.start({{"loss": "none"}}, 0, "search")
    os._exit(0)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    patch_internal(monkeypatch, "LEASE_SECONDS", LEASE_SECONDS)
    folder = SweepFolder(tmp_path / "sweep")
    with folder.drive():
        folder.write_manifest(Manifest(id="x", name="x", task="toy", created="", spec={}))
    return folder


def without_flock(monkeypatch, number=errno.ENOSYS):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.slow
def test_a_job_requeued_on_another_host_takes_over(folder, monkeypatch):
    subprocess.run([sys.executable, "-c", KILLED_ON_ANOTHER_HOST, folder.path], check=True)
    assert "another-host" in (folder.path / "driver.lease").read_text()
    without_flock(monkeypatch)
    with folder.drive() as ledger:
        ledger.start({"loss": "none"}, 1, "search")
    assert [record.seed for record in folder.trials()] == [0, 1]
    assert not folder.is_running()


@pytest.mark.slow
def test_a_live_driver_keeps_its_lease(folder, monkeypatch):
    def drive_too():
        with SweepFolder(folder.path).drive():
            pass

    without_flock(monkeypatch)
    with folder.drive() as ledger, ThreadPoolExecutor(1) as pool:
        with pytest.raises(InputError, match="another driver"):
            pool.submit(drive_too).result()
        assert folder.is_running()
        ledger.start({"loss": "none"}, 0, "search")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_that_was_never_used_is_removed(tmp_path, monkeypatch, number):
    without_flock(monkeypatch, number)
    with SweepFolder(tmp_path / "new").drive():
        assert SweepFolder(tmp_path / "new").is_running()
    assert not list(tmp_path.iterdir())


def test_a_driver_that_has_lost_its_folder_records_nothing_more(folder, monkeypatch):
    """As on Lustre with `localflock`, where each host's lock succeeds."""
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    with folder.drive() as first:
        first.start({"loss": "none"}, 0, "search")
        with SweepFolder(folder.path).drive() as second:
            with pytest.raises(SweepError, match="another driver has taken it over"):
                first.start({"loss": "none"}, 1, "search")
            second.start({"loss": "none"}, 2, "search")
    assert [record.seed for record in folder.trials()] == [0, 2]

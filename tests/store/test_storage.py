"""Storage that has a hiccup is waited for, and storage that refuses is named before any trial."""

import errno
import gc
import os
import pickle
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.internals import CheckpointStore, patch_internal
from tests.object_stores import DENIED, SLOW_DOWN, gated_s3
from tests.sweeps import sweep_in_process, toy_spec, trials
from tune_constraints import InputError

PAST_PYARROW = 9
"""Seconds. pyarrow's own retries last for 6."""


@pytest.fixture(scope="module")
def server():
    with gated_s3() as gate:
        yield gate


@pytest.fixture
def s3(server):
    server.refuse, server.refused = lambda request: None, []
    return server


@pytest.mark.slow
def test_every_operation_outlasts_an_outage(s3, caplog):
    store = CheckpointStore(s3.uri)
    store.write("kept", b"kept")
    store.write("spare", b"")
    s3.fail_for(PAST_PYARROW)
    with ThreadPoolExecutor(5) as pool:
        calls = [
            pool.submit(store.read, "kept"),
            pool.submit(store.read, "absent"),
            pool.submit(store.names),
            pool.submit(store.write, "new", b"new"),
            pool.submit(store.delete, "spare"),
        ]
        kept, absent, names, *_ = [call.result() for call in calls]
    assert (kept, absent) == (b"kept", None)
    assert "kept" in names
    assert store.names() == ["kept", "new"]
    assert store.read("new") == b"new"
    assert "will be tried for 5 minutes" in caplog.text


@pytest.mark.parametrize("error", [DENIED, (403, "InvalidAccessKeyId"), (404, "NoSuchBucket")])
def test_an_error_that_cannot_pass_is_not_retried(s3, caplog, error):
    s3.fail_for(PAST_PYARROW, error)
    with pytest.raises(OSError, match="From the gate"):
        CheckpointStore(s3.uri).write("name", b"content")
    assert not caplog.text


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("size", [10, 11 * 2**20], ids=["within a part", "after a part"])
def test_a_write_that_raises_is_never_committed(s3, tmp_path, error, size):
    def parts():
        yield memoryview(bytes(size))
        raise error

    store = CheckpointStore(s3.uri.replace("/sweeps", f"/{tmp_path.name}"))
    store.write("old", b"whole")
    for name in ("old", "new"):
        with pytest.raises(error):
            store.write(name, parts())
    gc.collect()
    assert store.sizes() == {"old": 5}
    store.write("new", b"at last")
    assert store.read("new") == b"at last"


def test_a_signal_while_an_upload_opens_commits_nothing(s3, tmp_path):
    def interrupt(request):
        if "uploads" in request.args:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    store = CheckpointStore(s3.uri.replace("/sweeps", f"/{tmp_path.name}"))
    store.write("old", b"whole")
    s3.refuse = interrupt
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            store.write("old", b"other content")
    finally:
        signal.signal(signal.SIGUSR1, before)
    gc.collect()
    assert store.read("old") == b"whole"


def test_an_upload_that_loses_a_part_is_not_committed(s3, tmp_path):
    store = CheckpointStore(s3.uri.replace("/sweeps", f"/{tmp_path.name}"))
    s3.refuse = lambda request: DENIED if request.args.get("partNumber") == "2" else None
    with pytest.raises(OSError, match="From the gate"):
        store.write("name", [memoryview(bytes(11 * 2**20))] * 3)
    gc.collect()
    assert store.names() == []


@pytest.mark.slow
def test_silence_is_waited_for_only_where_storage_has_worked(s3, monkeypatch):
    def pause(seconds):
        raise TimeoutError("it would have waited")

    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=pause))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        uri = s3.uri.replace(f":{s3.port}", f":{unused.getsockname()[1]}")
        worked = CheckpointStore(s3.uri)
        worked.names()
        worked.location = uri
        with ThreadPoolExecutor(2) as pool:
            wrong = pool.submit(CheckpointStore(uri).read, "name")
            on_a_worker = pool.submit(pickle.loads(pickle.dumps(worked)).read, "name")
    assert "NETWORK_CONNECTION" in str(wrong.exception())
    assert "it would have waited" in str(on_a_worker.exception())


@pytest.mark.slow
def test_the_wait_for_gcs_is_bounded(s3, monkeypatch, caplog):
    """Anonymous, so that no credentials are looked for. Unbounded, it would outlast the gate."""
    patch_internal(monkeypatch, "_GCS_ATTEMPT_SECONDS", 1)
    patch_internal(monkeypatch, "PATIENCE_SECONDS", 4)
    started = time.monotonic()
    s3.refuse = lambda request: SLOW_DOWN if time.monotonic() < started + 60 else DENIED
    uri = f"gs://anonymous@bucket/sweeps?scheme=http&endpoint_override=127.0.0.1:{s3.port}"
    with pytest.raises(OSError, match="UNAVAILABLE"):
        CheckpointStore(uri).read("name")
    assert "is failing, and will be tried" in caplog.text


@pytest.mark.parametrize(("number", "written"), [(errno.ESTALE, ["name"]), (errno.ENOSPC, [])])
def test_a_mounted_folder_is_tried_again_unless_it_is_full(tmp_path, monkeypatch, number, written):
    def fail_once(descriptor):
        patch.undo()
        raise OSError(number, os.strerror(number))

    store = CheckpointStore(str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_once)
        try:
            store.write("name", b"content")
        except OSError as error:
            assert error.errno == errno.ENOSPC
    assert store.names() == written


@pytest.mark.parametrize(
    ("verb", "is_denied"),
    [
        ("write to", lambda request: request.method in ("PUT", "POST")),
        ("read from", lambda request: request.method == "GET" and "list-type" not in request.args),
        ("list", lambda request: "list-type" in request.args),
        ("delete from", lambda request: request.method == "DELETE"),
    ],
)
def test_a_missing_right_is_named_before_any_trial(s3, tmp_path, verb, is_denied):
    s3.refuse = lambda request: DENIED if is_denied(request) else None
    with pytest.raises(InputError, match=f"storage: cannot {verb} s3://bucket/.*ACCESS_DENIED"):
        sweep_in_process(tmp_path / "out", toy_spec(storage=s3.uri))
    assert not trials(tmp_path / "out")

import json
import resource

import pytest

from tests.internals import Manifest, SweepFolder, delete_spare, epoch_checkpoint, weights_of
from tune_constraints import InputError, SweepError


@pytest.fixture
def folder(tmp_path):
    folder = SweepFolder(tmp_path / "sweep")
    with folder.drive() as ledger:
        folder.write_manifest(Manifest(id="x", name="x", task="toy", created="", spec={}))
        for lr, status in ((0.1, "completed"), (0.2, "pruned"), (0.3, None)):
            trial = ledger.start({"loss": "none", "lr": lr}, 0, "search").trial
            ledger.report(trial, epoch=1, metrics={"performance": 0.5})
            ledger.report(trial, epoch=2, metrics={"performance": 0.75}, status=status)
    return folder


def test_a_ledger_cut_at_any_byte_opens_and_can_be_continued(folder):
    path = folder.path / "ledger.jsonl"
    whole = path.read_bytes()
    for size in range(0, len(whole), 13):
        path.write_bytes(whole[:size])
        events = sum(1 + record.epochs for record in folder.trials())
        assert events == whole[:size].count(b"\n")
        with folder.drive() as ledger:
            ledger.start({"loss": "none"}, 1, "search")
        assert folder.trials()[-1].seed == 1


def test_every_line_is_json(folder):
    lines = (folder.path / "ledger.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["start", "report", "report"] * 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [line.replace("0.75", "0.95") for line in lines], "line 3, .*checksum"),
        (lambda lines: [lines[0], "\0\0\0", *lines[1:]], "line 2, is damaged"),
        (lambda lines: lines[1:], "line 1, .*unknown 't0000'"),
        (lambda lines: [lines[0], *lines[2:]], "line 2, .*epoch 1 of trial t0000 is missing"),
        (lambda lines: lines + lines, "line 10, .*starts twice"),
    ],
)
def test_damage_is_reported_and_the_file_left_alone(folder, damage, message):
    path = folder.path / "ledger.jsonl"
    damaged = "\n".join(damage(path.read_text().splitlines())) + "\n"
    path.write_text(damaged)
    with pytest.raises(InputError, match=message):
        folder.trials()
    with pytest.raises(InputError, match=message), folder.drive():
        pass
    assert path.read_text() == damaged


def test_a_repeated_epoch_replaces_the_earlier_one_and_a_retry_starts_afresh(folder):
    with folder.drive() as ledger:
        ledger.report("t0002", epoch=1, metrics={"performance": 0.25})
        assert ledger.trials["t0002"].history == [{"performance": 0.25}]
        ledger.report("t0002", status="failed", error="oops")
        ledger.retry("t0002")
    last = folder.trials()[-1]
    assert (last.status, last.history, last.error) == ("unfinished", [], None)


def test_a_write_that_does_not_fit_loses_nothing(folder):
    before, limits = folder.trials(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with folder.drive() as ledger:
        resource.setrlimit(resource.RLIMIT_FSIZE, (ledger.path.stat().st_size + 20, limits[1]))
        try:
            with pytest.raises(SweepError, match="run the same command again"):
                ledger.report("t0002", epoch=3, metrics={"performance": 1.0})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert folder.trials() == before == list(ledger.trials.values())
        ledger.report("t0002", epoch=3, metrics={"performance": 1.0})
    assert folder.trials()[-1].epochs == 3


def test_a_second_driver_is_refused(folder):
    assert not folder.is_running()
    with folder.drive():
        assert folder.is_running()
        with pytest.raises(InputError, match="another driver"), SweepFolder(folder.path).drive():
            pass


def test_a_newer_format_is_refused_by_name(folder):
    path = folder.path / "manifest.json"
    assert json.loads(path.read_text())["format_version"] == 4
    path.write_text('{"format_version": 7}')
    with pytest.raises(InputError, match="format version 7"):
        folder.manifest()


@pytest.mark.parametrize("lost", ["ledger.jsonl", "manifest.json"])
def test_a_sweep_never_silently_starts_over(folder, lost):
    (folder.path / lost).unlink()
    with pytest.raises(InputError, match=f"lost its {lost}"), folder.drive():
        pass


def test_only_checkpoints_that_may_be_needed_are_kept(folder):
    store, records = folder.checkpoints(folder.manifest()), folder.trials()
    for record in records:
        store.write(weights_of(record), b"x")
        for epoch in (1, 2, 3):
            store.write(epoch_checkpoint(record.config, 0, epoch), b"x")
    store.write(of_a_copy := epoch_checkpoint("other", 0, 1), b"x")
    delete_spare(store, records)
    # A copy that shares the storage may have completed a trial that is unfinished here.
    models = set(map(weights_of, records))
    assert set(store.names()) == {*models, epoch_checkpoint(records[2].config, 0, 2), of_a_copy}

"""Resuming after a value was taken out of the space while its trial was under way."""

import pytest

from tests.sweep.search.test_decisions import conducting, next_report
from tests.sweeps import toy_spec

SPACE = {"loss": ["none", "soft"], "hidden": [4, 16], "lr": {"log": [0.003, 0.3]}}
STUCK = {"loss": "soft", "exploration": "top1", "integration": "static", "hidden": 16, "lr": 0.2}


def spec_of(space, start_with=()):
    search = {"algorithm": "random", "trials": 4, "start_with": list(start_with)}
    return toy_spec(space=space, search=search)


def finish(trial_queue, record):
    while not trial_queue.report(record.trial, next_report(record, 4)):
        pass


def resumed(folder, spec, retry_failed=False):
    """The first trial, after the sweep has run to its end."""
    with conducting(folder, spec, retry_failed) as trial_queue:
        while record := trial_queue.next_trial(1):
            finish(trial_queue, record)
        assert trial_queue.done
        return trial_queue._ledger.trials["t0000"]


@pytest.fixture
def stuck(tmp_path):
    """A folder whose first trial never ended, and whose second did."""
    with conducting(tmp_path, spec_of(SPACE, [STUCK])) as trial_queue:
        trial_queue.next_trial(2)
        finish(trial_queue, trial_queue.next_trial(2))
    return tmp_path


@pytest.mark.parametrize(
    ("space", "reason"),
    [
        (SPACE | {"hidden": [4]}, "hidden = 16"),
        ({key: SPACE[key] for key in ("loss", "lr")}, "hidden = 16"),
        (SPACE | {"lr": {"log": [0.003, 0.1]}}, "lr = 0.2"),
        (SPACE | {"loss": ["none", "real"]}, "the cell soft/top1/static"),
    ],
)
def test_its_trial_is_not_continued_until_the_value_is_back(stuck, caplog, space, reason):
    for retry_failed in (False, True):
        record = resumed(stuck, spec_of(space), retry_failed)
        assert (record.status, record.epochs) == ("failed", 0)
        assert record.error == f"it was not continued: the space no longer has {reason}"
    assert "Trial t0000 will not continue" in caplog.text
    assert resumed(stuck, spec_of(SPACE), retry_failed=True).epochs > 0


@pytest.mark.parametrize(
    "spec",
    [
        spec_of(SPACE | {"dropout": [0.2, 0.3]}),
        spec_of(SPACE | {"lr": {"log": [0.003, 0.1]}}, [STUCK]),
    ],
    ids=["another option", "still in start_with"],
)
def test_other_changes_leave_it_to_continue(stuck, spec):
    assert resumed(stuck, spec).status in ("completed", "pruned")

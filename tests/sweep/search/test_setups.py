"""Whatever a user changes, finished work stays, and figures of two set-ups never meet."""

import json
import os
import random
import shutil
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from typer.testing import CliRunner

from tests.internals import app
from tests.sweeps import sweep_in_process
from tests.trial.changes.own_task import write_task
from tune_constraints import InputError, export_model, load_results
from tune_constraints.analysis import effects, verdict

TASK = """
    def load(self, context):
        data = super().load(context)
        size = int(Path({folder!r}, "validation").read_text())
        return Data(**data.splits | {{"validation": data.splits["validation"].take(range(size))}})

    def loss(self, output, batch):
        return super().loss(output, batch)

    def performance(self, predictions):
        assert {metric} != 3 or self.options.size == 64, "not for this size"
        return super().performance(predictions) / {metric}

    def extra_metrics(self, predictions):
        return {{"metric": {metric}}}"""


def spec(folder, epochs=2, losses=("none", "soft", "binary"), metric=1, validation=64, **blocks):
    (folder / "validation").write_text(str(validation))
    task = write_task(folder, TASK.format(folder=str(folder), metric=metric))
    space = {"loss": list(losses), "exploration": "top1", "integration": "static", "lr": 0.05}
    return {
        "task": {"name": task},
        "space": space,
        "search": {"algorithm": "grid"},
        "train": {"epochs": epochs, "batch_size": 32},
        **blocks,
    }


def ranked(out):
    """The completed trials that rankings read."""
    rows = load_results(out)
    return rows[(rows["status"] == "completed") & ~rows.get("superseded", rows["epochs"] < 0)]


def weights(source, trial=None):
    model = source.with_name("model")
    shutil.rmtree(model, ignore_errors=True)
    return json.loads((export_model(source, model, trial=trial) / "export.json").read_text())[
        "checksum"
    ]


def said(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


class Killed(BaseException):
    pass


@contextmanager
def killed_at_sync(number):
    """Ends the block in place of that wait for the disk, counted from 0."""
    calls, sync = count(), os.fsync

    def die_or_sync(descriptor):
        if next(calls) >= number:
            raise Killed
        sync(descriptor)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(os, "fsync", die_or_sync)
        yield


def test_a_longer_run_of_fewer_cells_keeps_every_model_and_takes_the_baseline_along(tmp_path):
    out = tmp_path / "out"
    sweep_in_process(out, spec(tmp_path))
    before = load_results(out).set_index("loss")
    models = {trial: weights(out, trial) for trial in before["trial"]}
    sweep_in_process(out, spec(tmp_path, 3, ["soft"]))
    after = load_results(out).set_index("loss")
    assert set(after["status"]) == {"completed"}
    assert after["epochs"].to_dict() == {"none": 3, "soft": 3, "binary": 2}
    assert set(ranked(out)["loss"]) == {"none", "soft"}
    assert weights(out, after.loc["binary", "trial"]) == models[before.loc["binary", "trial"]]
    assert {trial: weights(tmp_path / "out@1", trial) for trial in models} == models
    # The cell that was forgotten goes on when it returns, and nothing else is trained.
    sweep_in_process(out, spec(tmp_path, 3))
    assert ranked(out)["epochs"].tolist() == [3, 3, 3]
    assert ranked(out).set_index("loss").loc["soft", "seconds"] == after.loc["soft", "seconds"]


def test_an_interrupted_longer_run_leaves_the_shorter_one_and_going_back_trains_nothing(tmp_path):
    def diverging(epochs):
        own = spec(tmp_path, epochs)
        return own | {"space": own["space"] | {"lr": [0.05, 1e30]}}

    out = tmp_path / "out"
    sweep_in_process(out, diverging(2))
    before, best = load_results(out), weights(out)
    assert set(before["status"]) == {"completed", "diverged"}
    sweep_in_process(out, diverging(40_000), epochs=5)
    assert load_results(out).equals(before) and weights(out) == best
    assert load_results(f"{out}@2")["epochs"].max() == 7
    assert "results are still those of set-up 1" in said("status", out)
    sweep_in_process(out, diverging(2))
    assert load_results(out).equals(before) and weights(out) == best
    assert "finished" in said("status", out).splitlines()[0]


def test_going_back_from_a_finished_longer_run_and_forth_again(tmp_path):
    out, seen = tmp_path / "out", {}
    for epochs in (2, 3, 2, 3):
        sweep_in_process(out, spec(tmp_path, epochs))
        assert seen.setdefault(epochs, load_results(out)).equals(load_results(out))
        assert set(ranked(out)["epochs"]) == {epochs}


@pytest.mark.parametrize(
    "ablate", [{}, {"ablate": {"train.batch_size": [16, 32]}}], ids=["plain", "ablation"]
)
def test_a_rescore_that_is_killed_at_any_point_is_all_or_nothing(tmp_path, ablate):
    sweep_in_process(tmp_path / "first", spec(tmp_path, losses=["none", "soft"], **ablate))
    mended, seen = spec(tmp_path, losses=["none", "soft"], metric=2, **ablate), set()
    for number in count():
        out = shutil.copytree(tmp_path / "first", tmp_path / str(number))
        with killed_at_sync(number):
            sweep_in_process(out, mended, rescore=True)
        (metric,) = set(ranked(out)["metric"])
        assert len(ranked(out)) == len(load_results(tmp_path / "first"))
        seen.add(metric)
        if metric == 2:
            break
        if number % 3 == 0:
            sweep_in_process(out, mended, rescore=True)
            assert set(ranked(out)["metric"]) == {2}
    assert seen == {1, 2}


def test_a_rescore_that_fails_in_the_second_condition_writes_nothing(tmp_path):
    def files():
        return {p: p.read_bytes() for p in out.rglob("*.json*")}

    out, ablate = tmp_path / "out", {"task.size": [64, 80]}
    sweep_in_process(out, spec(tmp_path, ablate=ablate))
    before = files()
    broken = spec(tmp_path, metric=3, ablate=ablate)
    with pytest.raises(InputError, match="not for this size"):
        sweep_in_process(out, broken, rescore=True)
    next(out.glob("c1/checkpoints/*.model.*")).unlink()
    with pytest.raises(InputError, match="cannot read the weights"):
        sweep_in_process(out, spec(tmp_path, metric=2, ablate=ablate), rescore=True)
    assert files() == before


def test_trials_on_other_validation_data_get_a_baseline_of_their_own(tmp_path):
    out = tmp_path / "out"
    sweep_in_process(out, spec(tmp_path, losses=["none", "soft"]))
    before = load_results(out)
    sweep_in_process(out, spec(tmp_path, validation=40), accept_changes=True)
    rows = load_results(out).set_index("trial")
    (answer,) = verdict(load_results(out))
    assert rows.loc[[answer.best.trial, answer.baseline.trial], "items"].tolist() == [40, 40]
    assert set(rows.loc[before["trial"], "status"]) == {"completed"}
    sweep_in_process(out, spec(tmp_path, losses=["none", "soft"]))
    assert ranked(out)["trial"].tolist() == before["trial"].tolist()


def test_accepted_code_that_trains_and_measures_alike_is_ranked_with_the_old(tmp_path):
    out = tmp_path / "out"
    sweep_in_process(out, spec(tmp_path, losses=["none", "soft"]))
    edited, file = spec(tmp_path), tmp_path / "mine.py"
    call = "return super().loss(output, batch)"
    file.write_text(
        file.read_text().replace(call, "loss = Toy.loss(self, output, batch); return loss")
    )
    sweep_in_process(out, edited, accept_changes=True)
    assert len(ranked(out)) == len(load_results(out)) == 3
    sweep_in_process(out, spec(tmp_path, metric=2), accept_changes=True)
    assert set(ranked(out)["metric"]) == {2}


def test_replacing_every_condition_hides_no_change_of_data(tmp_path):
    def ablated(sizes, validation):
        return spec(tmp_path, 1, validation=validation, ablate={"train.batch_size": sizes})

    out = tmp_path / "out"
    sweep_in_process(out, ablated([16], 64))
    sweep_in_process(out, ablated([8], 64))
    with pytest.raises(InputError, match=r"the data \(or the encoder\) is different"):
        sweep_in_process(out, ablated([32, 64], 40))
    sweep_in_process(out, ablated([32, 64], 40), accept_changes=True)
    assert set(ranked(out)["train.batch_size"]) == {32, 64}
    assert "16" not in effects(load_results(out)).astype(str).to_numpy()
    sweep_in_process(out, ablated([16], 64))
    assert set(ranked(out)["train.batch_size"]) == {8, 16}


def test_conditions_are_never_compared_at_two_lengths(tmp_path):
    def ablated(epochs, sizes):
        return spec(tmp_path, epochs, ["none"], ablate={"train.batch_size": sizes})

    out = tmp_path / "out"
    sweep_in_process(out, ablated(1, [16, 32, 64]))
    sweep_in_process(out, ablated(3, [16, 32]), epochs=3)  # The first has ended.
    assert ranked(out)["epochs"].tolist() == [1, 1, 1]
    sweep_in_process(out, ablated(3, [16, 32]))
    assert ranked(out)["epochs"].tolist() == [3, 3]
    assert ranked(f"{out}@1")["epochs"].tolist() == [1, 1, 1]
    sweep_in_process(out, ablated(3, [16, 32, 64]))
    assert ranked(out)["epochs"].tolist() == [3, 3, 3]


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_changes_and_kills_loses_a_model_or_mixes_two_setups(tmp_path, seed):
    draw, out = random.Random(seed), tmp_path / "out"
    state = {"epochs": 1, "losses": ["none", "soft", "binary"], "metric": 1, "validation": 64}
    sweep_in_process(out, spec(tmp_path, **state))
    visited, models = [state], {}
    moves = ["run", "narrow", "lengthen", "back", "rescore", "accept"]
    for move in [*draw.sample(moves, 6), *draw.choices(moves, k=4)]:
        for setup in range(1, len(visited) + 1):
            with suppress(InputError):  # No such set-up.
                for trial in ranked(f"{out}@{setup}")["trial"]:
                    if (setup, trial) not in models:
                        models[setup, trial] = weights(tmp_path / f"out@{setup}", trial)
        state = state | {
            "narrow": {"losses": draw.sample(["none", "soft", "binary"], draw.randint(1, 2))},
            "lengthen": {"epochs": state["epochs"] + 1},
            "back": draw.choice(visited),
            "rescore": {"metric": 3 - state["metric"]},
            "accept": {"validation": draw.choice([24, 40, 64])},
        }.get(move, {})
        flags = {"rescore": move == "rescore", "accept_changes": move == "accept"}
        visited.append(state)
        # A run that follows a killed one may be refused, which must do no harm either.
        with suppress(InputError), killed_at_sync(draw.choice([draw.randrange(12), 10**6])):
            sweep_in_process(out, spec(tmp_path, **state), **flags)
            measured = ranked(out)[["epochs", "metric", "items"]].drop_duplicates()
            assert measured.to_numpy().tolist() == [[state[k] for k in state if k != "losses"]]
        assert len(ranked(out)[["epochs", "metric", "items"]].drop_duplicates()) == 1
        assert len(verdict(load_results(out))) == 1
        for (setup, trial), checksum in models.items():
            assert weights(tmp_path / f"out@{setup}", trial) == checksum
        for trial in {trial for _, trial in models}:
            assert weights(out, trial) in {v for (_, own), v in models.items() if own == trial} or (
                trial in set(load_results(out).query("status == 'completed'")["trial"])
            )

"""Sweeps with `ablate`, by the real conductors and trials in this process."""

import json
import shlex
import shutil

import pytest
from rich.console import Console
from typer.testing import CliRunner

from tests.internals import (
    ConfirmAdvice,
    SweepFolder,
    SweepGroup,
    app,
    plan_conditions,
    print_summary,
    read_history,
    read_spec,
    read_spec_or_folder,
    read_versioned,
)
from tests.sweeps import results_of, sweep_in_process, toy_spec, trials, write_spec
from tune_constraints import InputError, export_model, load_model, load_results
from tune_constraints.analysis import summary
from tune_constraints.analysis.reading._results import read_sources
from tune_constraints.core import LoadContext, Objective

ABLATE = {"task.size": [32, 48], "train.epochs": [2, 3]}
VALUES = [(32, 2), (32, 3), (48, 2), (48, 3)]


def small(ablate=None, task=None, **blocks):
    defaults = {
        "space": {"loss": ["none", "soft"], "integration": "static", "lr": {"log": [0.01, 0.3]}},
        "search": {"trials": 2},
        "train": {"epochs": 2, "batch_size": 32},
    }
    return toy_spec(task, ablate=ablate, **(defaults | blocks))


def conditions(folder):
    listed = SweepFolder(folder).ablation().conditions
    return [(*c.values.values(), "dropped") if c.dropped else (*c.values.values(),) for c in listed]


def outcomes(records):
    return [(r.params, r.seed, r.stage, r.status, results_of(r)) for r in records]


def cli(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablate")
    sweep_in_process(folder / "out", write_spec(folder, small(ABLATE)))
    return folder / "out"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_a_condition_is_the_sweep_that_its_values_would_give_alone(tmp_path):
    blocks = {"search": {"trials": 4}, "confirm": {"seeds": 1, "baseline_trials": 1}}
    sweep_in_process(tmp_path / "all", small({"task.size": [32, 48]}, **blocks))
    alone = sweep_in_process(tmp_path / "alone", small(task={"size": 48}, **blocks))
    assert {record.stage for record in alone} == {"search", "confirm"}
    assert outcomes(trials(tmp_path / "all" / "c1")) == outcomes(alone)
    assert outcomes(trials(tmp_path / "all" / "c0")) != outcomes(alone)


@pytest.mark.parametrize("history", [False, True])
def test_each_key_is_a_column_and_each_condition_a_setup(finished, history, caplog):
    results = load_results(finished, finished / "c1", history=history)
    groups = results.groupby(["sweep", "setup", *ABLATE]).size()
    assert [(key[0], *key[2:]) for key in groups.index] == [
        (f"out/c{number}", *values) for number, values in enumerate(VALUES)
    ]
    assert results["setup"].nunique() == 4
    assert (results["items"] == results["task.size"]).all()
    assert (results["epochs"] == results["train.epochs"]).all()
    assert not results.duplicated(["sweep", "trial", *(["epoch"] if history else [])]).any()
    assert set(results["condition_columns"]) == {json.dumps(list(ABLATE))}
    assert not caplog.records


def test_each_source_has_its_conditions_own_manifest_and_history(finished):
    sources = read_sources((finished,))
    assert [source.path.name for source in sources] == ["c0", "c1", "c2", "c3"]
    specs = [source.manifest.spec for source in sources]
    assert [(spec["task"]["size"], spec["train"]["epochs"]) for spec in specs] == VALUES
    assert read_history(sources, None).equals(load_results(finished, history=True))


def test_conditions_that_measure_alike_stay_apart_and_keep_their_objectives(tmp_path):
    sweep_in_process(tmp_path, small({"objective": [{"beta": 0.5}, {"beta": 3}]}))
    assert [task.verdict.objective.beta for task in summary(tmp_path)] == [0.5, 3]
    print_summary(tmp_path, Console())
    results = load_results(tmp_path)
    assert list(results["objective"]) == ['{"beta": 0.5}'] * 2 + ['{"beta": 3}'] * 2
    load_results(tmp_path).to_csv(tmp_path / "saved.csv", index=False)
    assert list(load_results(tmp_path / "saved.csv")["objective_beta"]) == [0.5, 0.5, 3, 3]
    assert results["setup"].nunique() == 2
    for row, beta in zip(results.itertuples(), [0.5, 0.5, 3, 3], strict=True):
        assert row.score == pytest.approx(
            Objective(beta=beta).score(row.performance, row.violation)
        )


def test_an_interrupted_ablation_ends_as_an_uninterrupted_one(finished, tmp_path):
    assert not sweep_in_process(tmp_path, small(ABLATE), epochs=5)[-1].finished
    assert "stopped" in cli("status", tmp_path)
    resumed = sweep_in_process(tmp_path, read_spec_or_folder(str(tmp_path)))
    assert len(resumed) == 8
    expected = trials(finished)
    del resumed[3], expected[3]  # A resumed search draws its later trials from another seed.
    assert outcomes(resumed) == outcomes(expected)
    assert "(4 conditions): finished" in cli("status", tmp_path)


def test_conditions_share_the_room_evenly(tmp_path):
    plans = plan_conditions(read_spec(small({"task.size": [32, 48]})))
    with SweepGroup(SweepFolder(tmp_path)) as sweep_group:
        list(sweep_group.open(plans, LoadContext()))
        assert [sweep_group.next_trial(3)[0].name for _ in range(3)] == ["c0", "c1", "c0"]
        assert sweep_group.next_trial(3) is None
        with pytest.raises(InputError, match="another driver"):
            sweep_in_process(tmp_path, small({"task.size": [16]}))


def test_more_trials_other_values_and_a_new_key_extend_it(out):
    before = trials(out)
    ablate = {"train.epochs": [2], "task.size": [48, 16], "task.hidden": [4, 8]}
    sweep_in_process(out, small(ablate, search={"trials": 3}, objective={"beta": 2}))
    assert conditions(out) == [
        (32, 2, 8, "dropped"),
        (32, 3, 8, "dropped"),
        (48, 2, 8),
        (48, 3, 8, "dropped"),
        (48, 2, 4),
        (16, 2, 4),
        (16, 2, 8),
    ]
    assert trials(out / "c2")[:2] == before[4:6]
    results = load_results(out)
    assert list(results.groupby("sweep").size()) == [2, 2, 3, 2, 3, 3, 3]
    assert set(results["objective_beta"]) == {2}
    assert "c0 (task.size=32, train.epochs=2, task.hidden=8): no longer" in cli("status", out)
    sweep_in_process(out, small(task={"size": 32}))
    assert [c for c in conditions(out) if "dropped" not in c] == [(32, 2, 8)]
    assert len(trials(out)) == len(results)


def test_a_plain_sweep_becomes_a_condition_with_its_checkpoints(tmp_path):
    out = tmp_path / "out"
    before = sweep_in_process(out, small(), epochs=3)
    with pytest.raises(InputError, match=r"task.hidden was 8 and is now 4"):
        sweep_in_process(out, small({"task.size": [32, 64]}, task={"hidden": 4}))
    assert SweepFolder(out).ablation() is None
    sweep_in_process(out, read_spec_or_folder(str(out), ["ablate.task.size=[32, 64]"]))
    assert conditions(out) == [(64,), (32,)]
    after = trials(out / "c0")
    assert after[0] == before[0]
    assert after[1].history[0] == before[1].history[0]  # Its `seconds` show it did not rerun.
    export_model(out, tmp_path / "model", trial=0, condition="c0")


@pytest.mark.parametrize("sizes", [[16, 48], [16]])
def test_a_change_outside_the_ablated_keys_is_refused_until_accepted(out, sizes):
    changed = small({"task.size": sizes}, task={"hidden": 4})
    with pytest.raises(InputError, match=r"task.hidden was 8 and is now 4"):
        sweep_in_process(out, changed)
    assert conditions(out) == VALUES
    assert not (out / "c4").exists()
    sweep_in_process(out, changed, accept_changes=True)
    assert "task.hidden was 8 and is now 4" in cli("status", out)


@pytest.mark.parametrize(
    ("ablate", "message"),
    [
        ({"storage": ["a", "b"]}, "ablate.storage: the conditions share one run"),
        ({"resources.cpus": [1, 2]}, "ablate.resources.cpus: the conditions share one run"),
        ({"search.time_limit": [1, 2]}, "the conditions share one run"),
        ({"space.lr": [1, 2]}, "searched within each condition"),
        ({"task": ["ste"]}, "such as task.name"),
        ({"train.lr": [0.1, 0.2]}, "no effect, as space.lr replaces it"),
        ({"train": {"epochs": [1, 2]}}, "ablate.train: expected a list"),
        ({"train.epochs": []}, "expected a list of one or more"),
        (["train.epochs"], "ablate: expected dotted keys"),
        ({"train.epochs": [2, 0]}, "in the condition train.epochs=0: train.epochs"),
        ({"task.sise": [8]}, "in the condition task.sise=8: .*size"),
        ({"task.size": [8, 8.0]}, "are the same sweep"),
        ({"task.size": list(range(15)), "task.hidden": list(range(15))}, "225 conditions"),
    ],
)
def test_a_bad_block_is_refused_before_the_folder_exists(tmp_path, ablate, message):
    with pytest.raises(InputError, match=message):
        sweep_in_process(tmp_path / "out", small(ablate))
    assert not (tmp_path / "out").exists()


def test_a_later_conditions_bad_data_stops_the_sweep_before_any_trial(tmp_path):
    with pytest.raises(InputError, match=r"in the condition task.size=0"):
        sweep_in_process(tmp_path, small({"task.size": [32, 0]}))
    assert not trials(tmp_path / "c0")
    assert len(sweep_in_process(tmp_path, small({"task.size": [16]}))) == 2


def test_set_changes_adds_removes_and_narrows_keys():
    def values(*settings):
        return [c.values for c in read_spec(small(ABLATE), settings).conditions()]

    assert values("ablate.task.size=[8]", "ablate.train.epochs=null") == [{"task.size": 8}]
    assert values("task.size=8", "train.epochs=5") == [{"task.size": 8, "train.epochs": 5}]
    assert len(values("ablate.search.seed=[0, 1]")) == 8
    assert values("ablate=null") == [{}]
    with pytest.raises(InputError, match=r"no effect, as ablate.objective replaces it"):
        values("ablate.objective=[{beta: 1}]", "objective.beta=2")


@pytest.mark.parametrize("source", ["a.txt", {"path": "a.txt"}, [{"path": "a.txt"}]])
def test_a_key_that_the_file_lacks_is_added_however_its_source_is_written(source):
    spec = small({"task.data.train.limit": [5, 7]}, task={"data": {"train": source}})
    found = [c.spec.task["data"]["train"] for c in read_spec(spec).conditions()]
    found = [each[0] if isinstance(each, list) else each for each in found]
    assert found == [{"path": "a.txt", "limit": 5}, {"path": "a.txt", "limit": 7}]


def test_defaults_follow_each_conditions_own_values():
    file = read_spec(small({"search.algorithm": ["grid", "optuna"]}))
    assert [c.spec.scheduler.name for c in file.conditions()] == ["none", "asha"]


def test_export_needs_one_condition(finished, tmp_path):
    with pytest.raises(InputError, match=r"4 conditions.*--condition(?s:.*)c3 \(task.size=48"):
        export_model(finished, tmp_path / "model")
    with pytest.raises(InputError, match=r"2 of the sweep's conditions fit task.size=48"):
        export_model(finished, tmp_path / "model", condition={"task.size": 48})
    with pytest.raises(InputError, match="none of the sweep's conditions fit c9"):
        export_model(finished, tmp_path / "model", condition="c9")
    chosen = ["--condition", "task.size=48", "--condition", "train.epochs=2"]
    cli("export", finished, "-o", tmp_path / "model", *chosen)
    assert load_model(tmp_path / "model").test in [r.test for r in trials(finished / "c2")]
    spec = json.loads((tmp_path / "model" / "export.json").read_text())["spec"]
    assert (spec["task"]["size"], spec["train"]["epochs"]) == (48, 2)


@pytest.mark.parametrize(("beta", "confirmed"), [(1, {"out/c1"}), (2, {"out/c0", "out/c1"})])
def test_the_confirm_advice_confirms_the_condition(tmp_path, beta, confirmed):
    out = tmp_path / "out"
    leader = sweep_in_process(out, small({"task.size": [32, 48]}))[-1]
    advice = ConfirmAdvice(SweepFolder(out / "c1")).how(leader.config, Objective(beta=beta))
    words = shlex.split(advice.command)
    settings = [*words[6::2], "confirm.seeds=1", "confirm.baseline_trials=1"]
    sweep_in_process(words[4], read_spec_or_folder(words[2], settings))
    results = load_results(out)
    assert set(results.loc[results["stage"] == "confirm", "sweep"]) == confirmed


def test_storage_keeps_the_conditions_weights_apart(tmp_path):
    spec = small({"task.size": [32, 48]}, storage="weights")
    sweep_in_process(tmp_path / "out", write_spec(tmp_path, spec))
    sweep_in_process(tmp_path / "out", read_spec_or_folder(str(tmp_path / "out")))
    assert [len(list(own.iterdir())) for own in (tmp_path / "weights").iterdir()] == [4, 4]


def test_the_commands_that_take_a_sweep_file_see_the_conditions(finished):
    path = finished.parent / "sweep.yaml"
    described = cli("run", path, "--out", finished, "--dry-run")
    assert "  task.size=32, train.epochs=3\n  task.size=48, train.epochs=3\n" in described
    assert described.endswith("Conditions: 4. Trials in all: 8\n")
    assert "Ready for task.size=48, train.epochs=2. Examples: train 48" in cli("prepare", path)
    lines = cli("train", path, "--set", "task.size=48").splitlines()
    assert [json.loads(line)["items"] for line in lines] == [48, 48]


def test_an_older_reader_is_refused_and_a_lost_manifest_is_noticed(out):
    with pytest.raises(InputError, match="format version 4"):
        read_versioned(out / "manifest.json", 3)
    (out / "manifest.json").unlink()
    with pytest.raises(InputError, match="has conditions but has lost its manifest"):
        sweep_in_process(out, small(ABLATE))

"""Which columns are settings, and ledgers in which two things have one name."""

import pandas as pd
import pytest

from tests.analysis.sweeps import BASELINE, params, trial, write_sweep
from tests.internals import to_csv, to_json, to_parquet
from tune_constraints.analysis import load_results, verdict
from tune_constraints.core import InputError

BEST = params(**{"lr": 0.01, "hidden": 8, "zeal": 2.0, "task.data.train.limit": 100})
METRICS = {"macro_f1": 0.5, "dropout": 0.25, "Loss": 3.0}


def sweep(path, best=BEST, metrics=METRICS, **more):
    trials = [trial(best, 0.9, **metrics), trial(BASELINE, 0.5, **metrics)]
    return load_results(write_sweep(path, trials, **more))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("columns") / "s")


def best_params(results):
    return verdict(results)[0].best.params


def test_the_order_of_columns_is_no_part_of_their_meaning(results):
    orders = [results.sample(frac=1, axis="columns", random_state=seed) for seed in range(3)]
    for table in (results.sort_index(axis="columns"), results.iloc[:, ::-1], *orders):
        assert best_params(table) == BEST


def test_a_selection_of_columns_keeps_its_settings(results):
    chosen = ["violation", "zeal", "macro_f1", "performance", "integration", "exploration", "loss"]
    assert best_params(results[chosen]) == params(zeal=2.0)


@pytest.mark.parametrize("write", [to_csv, to_json, to_parquet])
def test_sorted_columns_keep_their_meaning_in_a_file(results, tmp_path, write):
    content = write(results.sort_index(axis="columns"))
    (tmp_path / "table").write_bytes(content if write is to_parquet else content.encode())
    (answer,) = verdict(load_results(tmp_path / "table"))
    assert answer.best.params == BEST
    assert {name: answer.best.metrics[name].mean for name in METRICS} == METRICS


def test_joined_tables_keep_each_ones_settings(results, tmp_path):
    theirs = params(depth=3, dropout=0.5)
    other = sweep(tmp_path / "o", theirs, {"zeal": 0.1}, task="srl")
    found = {answer.task: answer.best.params for answer in verdict(pd.concat([results, other]))}
    assert found == {"nli": BEST, "srl": theirs}


def test_a_table_that_does_not_name_its_settings(tmp_path):
    (tmp_path / "t.csv").write_text(
        "trial,config,loss,exploration,samples,integration,lr,hidden,zeal,status,performance,"
        "violation,macro_f1\nt0,c0,soft,top1,,static,0.01,8,2,completed,0.9,0.1,0.5\n"
    )
    as_first_released = load_results(tmp_path / "t.csv").sort_index(axis="columns")
    assert best_params(as_first_released) == params(lr=0.01, hidden=8, zeal=2)
    reordered = pd.read_csv(tmp_path / "t.csv").sort_index(axis="columns")
    assert best_params(reordered) == params(lr=0.01, hidden=8)


def test_a_damaged_list_of_settings_is_named(results):
    with pytest.raises(InputError, match=r"setting_columns must be a JSON list.*'lr hidden'"):
        verdict(results.assign(setting_columns="lr hidden"))


@pytest.mark.parametrize("history", [False, True])
def test_a_ledger_with_clashing_names_opens_with_both_values(tmp_path, caplog, history):
    clashing = {"loss": 0.7, "samples": 0.5, "lr": 9.0, "score": 7.0, "test_f1": 0.1, "f1": 0.2}
    cell = params("binary", "sampling-5", lr=0.01, items=3)
    folder = write_sweep(tmp_path / "s", [trial(cell, **clashing), trial(BASELINE, **clashing)])
    results = load_results(folder, history=history)
    assert results["cell"].unique().tolist() == ["binary/sampling-5/static", "none"]
    row = results[results["trial"] == "t0000"].iloc[-1]
    assert row[["lr", "items", "option_items", "test_f1"]].tolist() == [0.01, 200, 3, 0.2]
    logged = ["logged_loss", "logged_lr", "logged_score", "logged_test_f1"]
    assert row[logged].tolist() == [0.7, 9, 7, 0.1]
    assert "'loss' names two things" in caplog.text


def test_a_rate_that_a_log_replaced_is_not_ranked(tmp_path):
    trials = [trial(params(), 0.9, 3.5, test=(0.9, 0.1)), trial(BASELINE, 0.5)]
    results = load_results(write_sweep(tmp_path / "s", trials))
    assert results["logged_violation"][0] == 3.5
    assert verdict(results)[0].best.cell == "none"


def test_a_row_says_where_its_trial_last_ran(tmp_path):
    moved, old = trial(BEST), trial(BASELINE)
    moved[-1].update(device="cuda:3 (NVIDIA A10G)", node="gpu-7/1e234567")
    results = load_results(write_sweep(tmp_path / "s", [moved, old]))
    (tmp_path / "table.csv").write_text(to_csv(results))
    for table in (results, load_results(tmp_path / "table.csv")):
        assert table.loc[0, ["device", "node"]].tolist() == [
            *map(moved[-1].get, ("device", "node"))
        ]
        assert table.loc[1, ["device", "node"]].isna().all()
        assert best_params(table) == BEST


def test_a_setting_named_device_and_a_metric_named_node_keep_their_columns(tmp_path):
    results = sweep(tmp_path / "s", BEST | {"device": "phone"}, {"node": 0.5})
    assert best_params(results)["device"] == "phone"
    assert results["node"].tolist() == [0.5, 0.5]

import json

import pandas as pd
import pytest

from tests.analysis.sweeps import (
    BASELINE,
    HOSTILE,
    PUBLISHED,
    params,
    random_trials,
    trial,
    write_sweep,
)
from tests.internals import to_csv, to_json, to_parquet
from tune_constraints.analysis import load_results, top_k, verdict
from tune_constraints.core import InputError

HEADER = "task,loss,exploration,samples,integration,performance,violation"


def test_one_row_for_each_trial_with_the_documented_columns(tmp_path):
    cell = params("soft", "sampling-10", **{"weight": 2.0, "group_weights.symmetry": 0.5})
    trials = [
        trial(cell, 0.5, 0.0, test=(0.4, 0.2), rho_symmetry=0.1, tau_symmetry=None),
        trial(BASELINE, status="pruned", epochs=2),
        trial(params(), status="failed", epochs=0, error="out of memory"),
        trial(params("binary"), 0.6, 0.0, collapsed=True),
    ]
    results = load_results(write_sweep(tmp_path / "s", trials), beta=2)
    done, pruned, failed, collapsed = results.to_dict("records")

    assert (done["cell"], done["samples"], done["seconds"]) == ("soft/sampling-10/static", 10, 1.5)
    assert done["group_weights.symmetry"] == 0.5
    assert done["h_beta"] == pytest.approx(5 / (1 / 0.5 + 4 / 1))
    assert done["test_h_beta"] == pytest.approx(5 / (1 / 0.4 + 4 / 0.8))
    assert done["violation_upper"] == pytest.approx(1.6449**2 / (200 + 1.6449**2), rel=1e-3)
    assert pd.isna(done["tau_symmetry"])
    assert (pruned["cell"], pruned["epochs"]) == ("none", 2)
    assert pd.isna(pruned["exploration"]) and pd.isna(pruned["test_performance"])
    assert (failed["error"], failed["epochs"]) == ("out of memory", 0)
    assert collapsed["score"] == 0 < collapsed["h_beta"]
    assert results["samples"].dtype == "Int64"


def test_history_has_each_epoch_and_ranks_as_the_trials_do(tmp_path):
    folder = write_sweep(tmp_path / "s", random_trials(0))
    results, history = load_results(folder), load_results(folder, history=True)
    assert len(history) == results["epochs"].sum()
    assert history.loc[history["test_performance"].notna(), "epoch"].eq(3).all()
    assert str(verdict(history)[0].best.config) == verdict(results)[0].best.config


def test_sources_that_disagree_need_a_beta(tmp_path):
    first = write_sweep(tmp_path / "a", [trial(params())], spec={"objective": {"beta": 3}})
    assert load_results(first)["h_beta"][0] == pytest.approx(10 / (1 / 0.8 + 9 / 0.9))
    with pytest.raises(InputError, match=r"beta = 3.*beta = 1.*--beta"):
        load_results(first, PUBLISHED)
    assert len(load_results(first, PUBLISHED, beta=1)) == 174


def test_sweeps_are_pooled_only_if_they_compare(tmp_path, caplog):
    def sweep(name, loss, **comparable):
        return write_sweep(tmp_path / name, [trial(params(loss))], comparable=comparable)

    first = sweep("a", "soft", **{"train.epochs": 3, "search.seed": 0})
    reseeded = sweep("b", "real", **{"train.epochs": 3, "search.seed": 1, "code.pcgrad.py": "x"})
    longer = sweep("c", "binary", **{"train.epochs": 9, "search.seed": 0})
    assert top_k(load_results(first, reseeded), "integration")["n"].tolist() == [2]
    assert "apart" not in caplog.text

    apart = top_k(load_results(first, longer), "integration")
    assert apart["task"].tolist() == ["nli (a)", "nli (c)"]
    assert "differ in train.epochs" in caplog.text
    assert len(verdict(pd.concat([load_results(first), load_results(longer)]))) == 2


def test_a_trial_that_is_read_twice_counts_once(tmp_path):
    trials = [trial(params(), 0.7 + seed / 100, seed=seed, stage="confirm") for seed in (1, 2)]
    copies = write_sweep(tmp_path / "a/s", trials), write_sweep(tmp_path / "b/s", trials)
    results = load_results(*copies)
    assert results["sweep"].nunique() == 2
    assert verdict(results)[0].best.seeds == 2


@pytest.mark.parametrize("objective", [{"beta": 3}, {"max_violation": 0.15, "use_bound": True}])
def test_exports_read_back_to_the_same_rankings(tmp_path, objective):
    odd = [trial(params(layer=layer, sizes=[8, 4]), 0.6) for layer in (3, "last")]
    folder = write_sweep(tmp_path / "s", random_trials(3) + odd, spec={"objective": objective})
    results = load_results(folder)
    (tmp_path / "r.csv").write_text(to_csv(results), encoding="utf-8")
    (tmp_path / "r.parquet").write_bytes(to_parquet(results))
    (tmp_path / "r.json").write_text(to_json(results))
    for name in ("r.csv", "r.parquet", "r.json"):
        back = load_results(tmp_path / name)
        pd.testing.assert_frame_equal(top_k(back), top_k(results), check_exact=True)
        assert str(verdict(back)[0]) == str(verdict(results)[0])
        assert verdict(back)[0].best.params == verdict(results)[0].best.params
        assert set(back["error"].dropna()) == {HOSTILE}
    assert len(json.loads((tmp_path / "r.json").read_text())) == len(results)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nt,soft,sampling,10,proj_con,0.65,0.02\nt,none,none,,none,0.6,0.2\n",
        f"Table 3\n\n{HEADER.replace(',', ';')}\r\nt;soft;sampling;10,0;proj_con;0,65;0,02\r\n"
        ";;;;;;\r\nt;none;;;;0,6;0,2\r\n",
        f"\ufeff{HEADER.title()}\nt, Soft ,Sampling-10,,Proj Con,65%,2 %\nt,None,-,NA,-,60%,20%\n",
        "task,loss,exploration,integration,performance (%),violation (%)\n"
        "t,soft,sampling-10,proj_con,65,2\nt,none,none,none,60,20\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
    results = load_results(tmp_path / "t.csv")
    assert results[["cell", "performance", "violation"]].to_numpy().tolist() == [
        ["soft/sampling-10/proj_con", 0.65, 0.02],
        ["none", 0.6, 0.2],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("t,soft,top1,,static,65.1,0.1", r"line 3, column performance: 65.1 may be a percentage"),
        ("t,soft,top1,,static,0.6,4%", r"line 2, column violation: 0.1 may be a percentage"),
        ("t,soft,top1,,static,good,0.1", r"line 3.*expected a number.*'good'"),
        ("t,soft,top1,,static,-0.1,0.1", r"line 3.*from 0 to 1"),
        ("t,soft,sampling,2.5,static,0.6,0.1", r"line 3, column samples.*whole number"),
        ("t,soft,top1,,,0.6,0.1", r"line 3: integration is empty"),
    ],
)
def test_a_bad_or_ambiguous_value_is_named_by_line(tmp_path, row, message):
    (tmp_path / "t.csv").write_text(f"{HEADER}\nt,real,top1,,static,0.5,0.1\n{row}\n")
    with pytest.raises(InputError, match=message):
        load_results(tmp_path / "t.csv")


def test_a_table_with_a_row_for_each_seed_is_averaged_within_configurations(tmp_path):
    (tmp_path / "t.csv").write_text(
        "loss,exploration,integration,hidden,seed,minutes,performance,violation\n"
        "mine,beam,pcgrad,8,1,1.1,0.9,0.1\nmine,beam,pcgrad,8,2,1.2,0.5,0.5\n"
        "mine,beam,pcgrad,16,1,1.3,0.8,0.2\nmine,beam,pcgrad,16,2,1.4,0.7,0.3\n"
    )
    (answer,) = verdict(load_results(tmp_path / "t.csv"))
    assert (answer.best.cell, answer.best.params["hidden"]) == ("mine/beam/pcgrad", 16)
    assert answer.best.metrics["h_beta"].mean == pytest.approx(0.75)


def test_bad_sources(tmp_path):
    for sources, message in [
        ((), "at least one source"),
        ((tmp_path / "absent",), "no such sweep folder"),
        ((tmp_path,), "no manifest.json"),
    ]:
        with pytest.raises(InputError, match=message):
            load_results(*sources)
    with pytest.raises(InputError, match="no history"):
        load_results(PUBLISHED, history=True)
    with pytest.raises(InputError, match="beta must be"):
        load_results(PUBLISHED, beta=0)

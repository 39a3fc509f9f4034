import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.analysis.ablations import BASE, BONUS, GAIN, LIMIT, RULES, TEST_DROP, ablation
from tune_constraints.analysis import beta_ranges, compare, effects, gains, pareto_front, top_k
from tune_constraints.core import InputError

RESULTS = ablation()


@pytest.mark.parametrize("table", [compare, effects, pareto_front, beta_ranges, gains, top_k])
def test_tables_have_a_column_for_each_ablated_key(table):
    rows = table(RESULTS)
    assert list(rows.columns[:3]) == ["task", LIMIT, RULES]
    named = [
        f"nli ({LIMIT}={a}, {RULES}={b})" for a, b in zip(rows[LIMIT], rows[RULES], strict=True)
    ]
    assert rows["task"].tolist() == named and rows["task"].nunique() == 6


def test_gains_are_chosen_on_validation_and_paired_on_test_data():
    rows = gains(RESULTS).query("metric == 'test_score'")
    expected = [GAIN[limit] + BONUS[rules] - TEST_DROP for limit in BASE for rules in BONUS]
    assert rows["gain"].tolist() == pytest.approx(expected)
    margin = stats.t.ppf(0.975, 2) * 0.001 / np.sqrt(3)
    assert (rows["high"] - rows["gain"]).tolist() == pytest.approx([margin] * 6)


def test_a_gain_allows_for_the_luck_of_choosing_the_best():
    frame = RESULTS[RESULTS["setup"] == "setup500li"].copy()
    lucky = (frame["config"] == "c0ffee04") & (frame["seed"] == 1)
    frame.loc[lucky, ["performance", "violation"]] = [0.585, 0.415]
    (row,) = gains(frame).query("metric == 'test_score'").itertuples()
    assert row.config == "c0ffee01" and row.gain == pytest.approx(0.095)
    assert row.low < 0.08


def test_the_effect_of_a_condition_is_over_cells_and_the_other_conditions(caplog):
    (row,) = effects(RESULTS, RULES).itertuples()
    assert (row.task, row.value, row.versus, row.cells, row.wins) == (
        "nli",
        "li",
        "minervini",
        6,
        6,
    )
    assert row.difference == pytest.approx(0.02)
    assert "other rules change what violation means" in caplog.text


def test_more_labels_raise_the_score_and_lower_the_gain(caplog):
    pairs = [(8000, 500)]
    assert effects(RESULTS, LIMIT, pairs=pairs)["difference"][0] == pytest.approx(0.13)
    gain = effects(RESULTS, LIMIT, metric="gain", pairs=pairs)
    assert gain["difference"][0] == pytest.approx(-0.07)
    assert "different things" not in caplog.text
    effects(RESULTS.assign(items=RESULTS[LIMIT] // 10), LIMIT)
    assert "on its own data" in caplog.text


def test_each_condition_keeps_an_ablated_objective(caplog):
    beta = RESULTS[RULES].map({"minervini": 1.0, "li": 3.0})
    frame = RESULTS.assign(violation=0.0, objective_beta=beta, **{"objective.beta": beta})
    frame["condition_columns"] = f'["{LIMIT}", "objective.beta"]'
    rows = gains(frame.drop(columns=["test_performance", "test_violation"]).query("seed == 0"))
    baselines = rows.query("metric == 'score'")["baseline"].head(2)
    assert baselines.tolist() == pytest.approx([2 / 3, 10 / 11])
    assert "each is scored by its own objective" in caplog.text


def test_a_gain_without_a_baseline_is_unknown(caplog):
    table = compare(RESULTS[RESULTS["loss"] != "none"], "gain", axis=LIMIT)
    assert len(table) == 6 and table["mean"].isna().all()
    assert "so its gain is unknown" in caplog.text


def test_the_effect_of_a_setting_is_within_each_condition():
    table = effects(RESULTS, "logic")
    assert table["task"].nunique() == 6 and set(table["value"]) == {"product"}
    assert table["difference"].tolist() == pytest.approx([(0.004 + 0.003) / 2] * 6)


@pytest.mark.parametrize("against", ["2000", 2000, "2e3"])
def test_compare_pairs_the_best_of_each_value_by_seed(against):
    table = compare(RESULTS, "test_score", axis=LIMIT, against=against)
    rows = table[table["task"] == f"nli ({RULES}=li)"]
    assert rows[LIMIT].tolist() == [500, 2000, 8000]
    for column in ("difference", "difference_low"):
        assert rows[column].tolist() == pytest.approx([-0.06, np.nan, 0.07], nan_ok=True)


def test_compare_subtracts_the_baseline_or_else_the_first_value():
    assert set(compare(RESULTS, axis=LIMIT)["against"]) == {"500"}
    rows = compare(RESULTS, "score", axis="logic").head(3)
    assert rows["value"].tolist() == ["product", "godel", "none"]
    assert rows["difference"].head(2).tolist() == pytest.approx([0.08, 0.076])
    assert compare(RESULTS, "gain", axis="logic")["mean"][1] == pytest.approx(0.076)


def test_rows_are_named_by_the_settings_that_differ():
    table = compare(RESULTS, "score").head(5)
    assert table["settings"].tolist() == ["logic=product", "logic=godel"] * 2 + [""]


def test_top_gives_each_value_its_mean_and_gain():
    rows = top_k(RESULTS, LIMIT, k=2).query(f"`{RULES}` == 'minervini'")
    assert rows[LIMIT].tolist() == [8000, 2000, 500]
    assert rows["score"].tolist() == pytest.approx([0.707, 0.637, 0.577])
    assert rows["gain"].tolist() == pytest.approx([0.007, 0.037, 0.077])
    assert top_k(RESULTS, "logic", k=1)["score"].head(2).tolist() == pytest.approx([0.58, 0.576])


def test_a_continuous_setting_is_cut_into_ranges(caplog):
    frame = pd.DataFrame({"lr": np.arange(1, 13) / 100, "performance": np.arange(1, 13) / 20})
    frame = frame.assign(violation=1 - frame["performance"], loss="soft")
    frame = frame.assign(exploration="top1", integration=["static", "monotone"] * 6)
    table = effects(frame, "lr", pairs=[("0.09 to 0.12", "0.01 to 0.04")])
    assert table[["cells", "difference"]].iloc[0].tolist() == pytest.approx([2, 0.4])
    assert "lr is continuous" in caplog.text


def test_sweeps_that_are_ranked_apart_can_be_the_axis():
    frame = RESULTS[RESULTS[RULES] == "li"].drop(columns="condition_columns")
    table = effects(frame.assign(sweep=frame["setup"]), "sweep")
    assert table["difference"].tolist() == pytest.approx([0.06, 0.13, 0.07])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axis": "task.rule"}, "Did you mean 'task.rules'"),
        ({"axis": "violation"}, "violation is not chosen before a trial runs"),
        ({"axis": RULES, "against": "minervin"}, "Did you mean 'minervini'"),
        ({"axis": RULES, "metrics": "violations_gain"}, "Did you mean 'violation'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        compare(RESULTS, **arguments)

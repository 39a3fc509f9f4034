import pandas as pd
import pytest

from tests.analysis.ablations import BASE, BONUS, LIMIT, RULES, ablation
from tests.internals import rankings, to_csv, to_json, to_parquet
from tune_constraints.analysis import load_results

LABELS = [f"nli ({LIMIT}={limit}, {RULES}={rules})" for limit in BASE for rules in BONUS]


def labels(results):
    return [ranking.task for ranking in rankings(results)]


def saved(frame, path):
    content = {".csv": to_csv, ".json": to_json, ".parquet": to_parquet}[path.suffix](frame)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("dropped", [[], ["setup"], ["setup", "config", "setting_columns"]])
def test_conditions_are_ranked_apart_under_their_settings(dropped):
    found = rankings(ablation().drop(columns=dropped))
    assert [ranking.task for ranking in found] == LABELS
    assert [len(ranking.trials) for ranking in found] == [20] * 6
    assert not {LIMIT, RULES} & set(found[0].settings)


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet"])
def test_conditions_survive_files_and_queries(tmp_path, suffix):
    path = saved(ablation(), tmp_path / f"r{suffix}")
    assert labels(load_results(path)) == LABELS
    assert load_results(path)[LIMIT].dtype == "Int64"
    chosen = load_results(path, query=f"{RULES} == 'li' and {LIMIT} < 8000")
    assert labels(chosen) == [f"nli ({LIMIT}=500)", f"nli ({LIMIT}=2000)"]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet"])
@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([500, None, 0.5], ["500", "null", "0.5"]),
        (["none", 4, None], ["none", "4", "null"]),
        ([True, False, None], ["true", "false", "null"]),
        (["[1, 2]", '{"a": 1}', "=x"], ["[1, 2]", '{"a": 1}', "=x"]),
    ],
)
def test_any_value_keeps_its_label(tmp_path, suffix, values, texts):
    frame = ablation().query(f"`{RULES}` == 'li'")
    by_limit = dict(zip(BASE, values, strict=True))
    frame[LIMIT] = pd.Series([by_limit[limit] for limit in frame[LIMIT]], frame.index, object)
    expected = [f"nli ({LIMIT}={text})" for text in texts]
    assert labels(frame) == expected
    assert labels(load_results(saved(frame, tmp_path / f"r{suffix}"))) == expected


def test_a_plain_sweep_joins_the_condition_whose_setup_it_has():
    frame = ablation()
    plain = frame.head(5).drop(columns=[LIMIT, RULES, "condition_columns"]).assign(sweep="plain")
    assert labels(pd.concat([plain, frame])) == LABELS
    apart = labels(pd.concat([plain.assign(setup="other"), frame]))
    assert apart[:2] == ["nli (plain)", f"nli (labels, {LIMIT}=500, {RULES}=minervini)"]

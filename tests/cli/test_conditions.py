import io
import json

import pytest
from rich.console import Console

from tests.analysis.ablations import LIMIT, RULES, ablation
from tests.cli.test_analysis import run
from tests.internals import print_summary
from tune_constraints.core import InputError


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "labels.csv"
    ablation().to_csv(path, index=False)
    return path


def test_results_chooses_and_sorts_columns(table):
    arguments = ["results", table, "--columns", f"{LIMIT}, trial", "--format", "json", "--sort"]
    assert json.loads(run(*arguments, "score"))[0] == {LIMIT: 500, "trial": "t0005"}
    assert json.loads(run(*arguments, "score", "--descending"))[0] == {
        LIMIT: 8000,
        "trial": "t0116",
    }
    assert run("results", table).split()[:3] == ["trial", LIMIT, RULES]
    for option in ("--columns", "--sort"):
        with pytest.raises(InputError, match=f"{option}: .*Did you mean 'violation'"):
            run("results", table, option, "trial,violaton")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["compare", "--against", "c0ffee02"], "from soft/top1/static, logic=godel"),
        (["compare", "--axis", RULES, "--against", "li"], f"from {RULES}=li"),
        (["effects", "--axis", RULES, "--metric", "gain"], f"the effect of {RULES} on gain"),
        (["top", "--axis", RULES], f"nli ({LIMIT}=500): top-5 mean"),
        (["pareto"], f"nli ({LIMIT}=500, {RULES}=li)"),
        (["betas"], f"nli ({LIMIT}=500, {RULES}=li)"),
    ],
)
def test_tables_name_settings_and_no_hash(table, arguments, expected):
    text = run(arguments[0], table, *arguments[1:])
    assert expected in text and "c0ffee" not in text


def test_the_summary_opens_with_a_line_for_each_condition(table):
    console = Console(file=io.StringIO(), width=80)
    print_summary(table, console)
    lines = console.file.getvalue().strip().splitlines()
    rows = [line.split() for line in lines[:10] if "soft/top1/static" in line]
    assert len(rows) == 6
    assert rows[1][:5] == ["500", "li", "soft/top1/static", "0.5000", "0.0950"]
    assert len(lines) < 70

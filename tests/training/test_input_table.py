"""The tables that `predict` and `evaluate` read for a task with no reader of its own."""

import pandas as pd
import pytest

from tests.internals import input_columns
from tune_constraints import InputError

COLUMNS = {"sentence": ["a, b", "12"], "size": [0.5, 2.0], "y": [1, 0]}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig")),
        ("a.tsv", lambda frame, path: frame.to_csv(path, index=False, sep="\t")),
        ("de.csv", lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",")),
        ("a.parquet", lambda frame, path: frame.to_parquet(path)),
        ("a.json", lambda frame, path: frame.to_json(path, orient="records")),
        ("a.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
    ],
)
def test_every_format_gives_the_same_columns(tmp_path, name, write):
    write(pd.DataFrame(COLUMNS), tmp_path / name)
    assert repr(input_columns(tmp_path / name)) == repr(COLUMNS)


def test_digits_that_the_format_marks_as_text_stay_text(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"code": "007"}\n')
    assert input_columns(tmp_path / "a.jsonl") == {"code": ["007"]}


@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "#DIV/0!"])
def test_a_cell_that_is_no_number_among_numbers_is_named(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"x,y\n1,0\n{cell},1\n2,0\n")
    with pytest.raises(InputError, match=f"line 3: 'x' is '{cell}', and most"):
        input_columns(tmp_path / "a.csv")


def test_a_format_that_is_no_table_is_refused(tmp_path):
    with pytest.raises(InputError, match="reads tables, not conll"):
        input_columns(tmp_path / "a.csv", "conll")

"""Tables with no header, and workbooks."""

import datetime
import logging

import openpyxl
import pytest

from tune_constraints.core import InputError
from tune_constraints.data import Source, read_records

FIELDS = {"text": ("text",), "label": ("label",)}
NUMBERS = {"text": 0, "label": 1}
VALUES = {"text": ["Red, not blue", "Dull"], "label": ["0,1", "1"]}


def read(path, **settings):
    return read_records([Source(path=str(path), **settings)], FIELDS, setting="train")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("Red, not blue\t0,1\tr0\nDull\t1\tr1\n", {}),
        ('"Red, not blue","0,1"\n\nDull,1\n', {}),
        ("Red, not blue;0,1\r\nDull;1\r\n", {}),
        ("7\t0,1\tRed, not blue\n8\t1\tDull\n", {"columns": {"text": -1, "label": 1}}),
        ("Text\tLabel\nRed, not blue\t0,1\nDull\t1\n", {}),
        ("review\tstars\nRed, not blue\t0,1\nDull\t1\n", {"header": True}),
        (
            "review\tstars\nRed, not blue\t0,1\nDull\t1\n",
            {"columns": {"text": 0, "label": "stars"}},
        ),
        (',0,1\n0,"Red, not blue","0,1"\n1,Dull,1\n', {}),
        ("text\t2020\nRed, not blue\t0,1\nDull\t1\n", {"columns": {"label": 2020}}),
    ],
)
def test_columns_by_number(tmp_path, text, settings):
    (tmp_path / "data").write_text(text)
    assert read(tmp_path / "data", **{"columns": NUMBERS, **settings}).values == VALUES


def test_the_first_row_may_have_a_line_break(tmp_path):
    (tmp_path / "a.csv").write_text('"Two; ""long""\n\nlines",x\n5" disk,y\n')
    found = read(tmp_path / "a.csv", columns=NUMBERS).values
    assert found == {"text": ['Two; "long"\n\nlines', '5" disk'], "label": ["x", "y"]}


def test_a_first_row_that_may_be_a_header_is_not_taken_for_an_example(tmp_path):
    def count(first, **settings):
        (tmp_path / "a.csv").write_text(f"review,{first}\n" + "Hi,good\nNo,bad\n" * 2)
        source = Source(path=str(tmp_path / "a.csv"), columns=NUMBERS, **settings)
        return len(read_records([source], FIELDS, setting="train", gold=["label"]))

    with pytest.raises(InputError, match=r"first row has the label 'stars'.*`header: true`"):
        count("stars")
    assert count("stars", header=True) == 4
    assert count("stars", header=False) == count("bad") == count("7") == 5


def test_a_literal_quotation_mark_may_open_the_first_row(tmp_path):
    (tmp_path / "a.tsv").write_text('"Open\tx\nshut\ty\n')
    assert read(tmp_path / "a.tsv", columns=NUMBERS).values["text"] == ['"Open', "shut"]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("Hi\tx\nYo\ty\n", {}, "line 1: no column .* no header row, give each column's number"),
        ("Hi\tx\n", {"text": 0, "label": 2}, "has 2 columns, numbered from 0, so no column 2"),
        ("Hi,x\nYo, you,y\n", NUMBERS, "line 2: has 3 cells where line 1 has 2"),
        ("a,b;c\nd,e;f\n", NUMBERS, "both ',' and ';'.*`delimiter`"),
        ("text,stars\nHi,x\n", NUMBERS, "'text' may be a column's name.*`header: true`"),
    ],
)
def test_faults_of_tables_with_no_header(tmp_path, text, columns, message):
    (tmp_path / "data").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "data", columns=columns)


def test_a_workbook_is_read_as_the_csv_of_it(tmp_path):
    rows = [["Tickets, June"], [], [None, "Text", "label"], [1, "Two\nlines", 117], []]
    rows += [[2, datetime.date(2020, 5, 1), 117], [3, 2.5, 1], [4, True, "0117"], [5, "Short"]]
    book = workbook(tmp_path / "a", first=rows)
    book["first"]["C6"].number_format, book["first"]["C7"].number_format = "0000", "0.0"
    book.save(tmp_path / "a")
    records = read(tmp_path / "a")
    assert records.values == {
        "text": ["Two\nlines", "2020-05-01", "2.5", "TRUE", "Short"],
        "label": ["117", "0117", "1.0", "0117", ""],
    }
    assert records.where(1).endswith("sheet 'first', row 6")


def test_sheets(tmp_path, caplog):
    path = tmp_path / "a.xlsx"
    book = workbook(path, old=[["x"]], train=[["text", "label"], ["Hi", "x"]], dev=[["Yo", "y"]])
    book["old"].sheet_state, book.active = "hidden", 1
    book.save(path)
    with caplog.at_level(logging.INFO):
        assert read(path).values["text"] == ["Hi"]
    assert "skipped 1 other sheet: 'dev'" in caplog.text
    assert read(path, sheet="dev", columns=NUMBERS).values == {"text": ["Yo"], "label": ["y"]}
    with pytest.raises(InputError, match="on another sheet, set `sheet`"):
        read(path, columns={"text": "body"})
    with pytest.raises(InputError, match=r"unknown sheet 'Dev'\. Did you mean 'dev'"):
        read(path, sheet="Dev")
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match="Excel workbook"):
        read(path)


def test_newer_keys_are_stored_only_where_they_are_set():
    assert not {"header", "sheet", "label_map"} & Source(path="a").comparable().keys()
    source = Source(path="a", header=False, sheet="dev", label_map={"a": "b"})
    assert Source.parse(source.model_dump(mode="json")) == source

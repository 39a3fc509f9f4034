import bz2
import csv
import gzip
import io
import json
import lzma
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.internals import MissingColumnError, open_text, read_table
from tune_constraints.core import InputError, _text_files
from tune_constraints.data.tables import _table

WANTED = [["text"], ["label", "class"]]
ROWS = [
    {"text": 'She said "stop", twice; loudly', "label": "a"},
    {"text": "NA", "label": "null"},
    {"text": "Zoë's café\nis shut", "label": "007"},
]


def delimited(rows=ROWS, **options):
    out = io.StringIO()
    writer = csv.DictWriter(out, ["text", "label"], lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FORMS = {
    "csv": delimited(),
    "semicolons": delimited(delimiter=";"),
    "tsv": delimited(delimiter="\t"),
    "all quoted": delimited(delimiter="\t", quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\n" + delimited(delimiter=";"),
    "title and blank rows": 'Export of "June, 2020\n,\n\n' + delimited() + ",\n\n",
    "joined files": delimited(ROWS[:1]) + "\ufeff" + delimited(ROWS[1:]),
    "jsonl": "\n" + JSONL + " \n",
    "json": json.dumps(ROWS),
    "indented json": json.dumps(ROWS, indent=2),
}
SAVES = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        content = content if isinstance(content, bytes) else content.encode()
        path = tmp_path / "data.txt"
        path.write_bytes(content)
        return read_table(path, wanted=WANTED, **options)

    return read


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form, save):
    assert read(SAVES[save](FORMS[form])).rows == ROWS


def test_parquet_is_found_by_content(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "data")
    table = read_table(tmp_path / "data", wanted=WANTED)
    assert table.rows == ROWS
    assert table.where(1).endswith("data, row 2")


def test_headers_match_loosely_and_other_columns_can_be_dropped(read):
    table = read(",TEXT , parse, Class\n0,hello,(S),x\n", keep=())
    assert table.columns == ["TEXT", "parse", "Class"]
    assert table.find(["label", "class"]) == "Class"
    assert table.rows == [{"TEXT": "hello", "Class": "x"}]


def test_rows_know_their_first_line(read):
    table = read('Title\n\ntext,label\n"two\nlines",a\n\nlast,b\n')
    assert [table.where(at).split(", ")[-1] for at in (0, 1)] == ["line 4", "line 7"]


@pytest.mark.parametrize(
    "texts",
    [['"Open', 'closed"'], ['"Whole"', 'a "word"'], ['"Hi," he said'], ['"', "plain"]],
)
@pytest.mark.parametrize("layout", ["{}\t{}\n", "{1}\t{0}\n"])
def test_literal_quotes_stay(read, texts, layout):
    content = layout.format("text", "label") + "".join(layout.format(t, "x") for t in texts)
    assert [row["text"] for row in read(content).rows] == texts


def test_ambiguous_quotes_name_the_setting(read):
    content = 'text\tlabel\n"Go away."\tx\n'
    with pytest.raises(InputError, match=r"line 2.*`quotes: literal`.*`quotes: csv`"):
        read(content)
    assert read(content, quotes="literal").rows[0]["text"] == '"Go away."'
    assert read(content, quotes="csv").rows[0]["text"] == "Go away."


@given(st.lists(st.text('ab",; ', min_size=1).map(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_comes_back(texts, delimiter):
    assume(all(texts))
    rows = [{"text": text, "label": "x"} for text in texts]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        path.write_text(delimited(rows, delimiter=delimiter))
        assert read_table(path, wanted=WANTED).rows == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,b\nc,d,e\n", "line 3: has 3 cells"),
        ("```\ntext,label\na,b\n```\n", "line 4: has 1 cell where the header on line 2"),
        ("text,label\na\n", "line 2: has 1 cell "),
        ('text,label\na,b\n"c,d\ne,f\n', "line 3: a quoted cell is not closed"),
        ("text,label,text\na,b,c\n", "two columns are named 'text'"),
        (JSONL + '{"text": "cut', "line 4: is not valid JSON"),
        (JSONL + "[1]\n", "line 4: expected an object"),
        (json.dumps(ROWS)[:-1], "list is not closed"),
        (" \n", "is empty"),
        ("text,label\na,b\ncafé,c\n".encode("cp1252"), "line 3: is not UTF-8.*encoding: cp1252"),
        (gzip.compress(JSONL.encode())[:-12], "cut short"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00b\xee\x9dh^", "Excel workbook"),
        (b"PAR1\x15rest", "not a readable Parquet"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_column_shows_the_nearest_header(read):
    with pytest.raises(MissingColumnError, match=r"line 2.*'label' or 'class'.*'text', 'kind'"):
        read("A title\ntext;kind\na;b\n")


def test_a_comment_above_json_lines_is_a_json_error(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_bytes(f"// exported today\n{JSONL}".encode())
    with pytest.raises(InputError, match="line 1: is not valid JSON"):
        read_table(path, wanted=WANTED)


def test_encoding_can_be_set(read):
    assert read(delimited().encode("cp1252"), encoding="cp1252").rows == ROWS
    with pytest.raises(InputError, match="unknown encoding 'klingon'"):
        read(delimited(), encoding="klingon")


def text_of(path, content, encoding=None):
    path.write_bytes(content)
    with open_text(path, encoding) as text:
        return text.read()


@pytest.mark.parametrize("padding", ["", "x", "xx", "xxx"])
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_mark_decides_wherever_the_sample_cuts_a_character(tmp_path, codec, padding):
    text = padding + "今天😊" * 200
    assert text_of(tmp_path / "a", text.encode(codec), "cp1252") == text


@pytest.mark.parametrize("padding", ["", "x"])
@pytest.mark.parametrize(("text", "codec"), [("café naïve", "cp1252"), ("привет мир", "cp1251")])
def test_a_legacy_encoding_is_never_taken_for_utf16(tmp_path, text, codec, padding):
    with pytest.raises(InputError, match=r"line 1: is not UTF-8.*set `encoding`"):
        text_of(tmp_path / "a", (text + padding).encode(codec))


@pytest.mark.parametrize("text", ["text,label\na,b\n", "a\nb\n"])
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_needs_its_encoding(tmp_path, text, codec):
    with pytest.raises(InputError, match="UTF-16 with no byte-order mark"):
        text_of(tmp_path / "a", text.encode(codec))
    assert text_of(tmp_path / "a", text.encode(codec), codec) == text


@pytest.mark.parametrize("count", [1, 2, 3, 8, 9, 40, 41])
def test_cells_padded_with_zero_bytes_are_not_taken_for_utf16(read, count):
    text = "from a fixed-width export" + "\0" * count
    assert read(f"text,label\n{text},a\n").rows == [{"text": text, "label": "a"}]


def test_an_undecodable_byte_far_into_a_file_is_named_by_line(read):
    with pytest.raises(InputError, match="line 50002: is not UTF-8"):
        read(b"text,label\n" + b"a,b\n" * 50_000 + b"caf\xe9,c\n" + b"a,b\n" * 5000)


def test_the_content_decides_whether_a_file_is_gzipped(tmp_path):
    assert text_of(tmp_path / "a[1]*.jsonl", gzip.compress(JSONL.encode())) == JSONL
    assert text_of(tmp_path / "a.jsonl.gz", JSONL.encode()) == JSONL


@pytest.mark.parametrize("module", [bz2, lzma])
def test_other_compression_is_refused(tmp_path, module):
    with pytest.raises(InputError, match="is not"):
        text_of(tmp_path / "a", module.compress(JSONL.encode()))


def test_a_zip_archive_is_not_read_in_part(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("first.csv", delimited())
        archive.writestr("second.csv", delimited())
    with pytest.raises(InputError, match="unpack any archive"):
        read_table(tmp_path / "a.zip", wanted=WANTED)


def test_a_gzip_bomb_is_refused_before_any_line_is_read(tmp_path):
    path = tmp_path / "bomb.gz"
    path.write_bytes(gzip.compress(b"\n" * 2**20) * 5000)
    with pytest.raises(InputError, match="200 times its size"), open_text(path):
        pytest.fail("the file was opened")


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(_text_files, "MAX_BYTES", 500), (_text_files, "MAX_LINE", 20), (_table, "MAX_ROWS", 50)],
)
@pytest.mark.parametrize("save", ["plain", "gzip"])
def test_limits(read, monkeypatch, module, limit, value, save):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InputError, match="more than"):
        read(SAVES[save]("text,label\n" + "a sentence of some length,x\n" * 100))


def test_long_cells_are_read_whatever_the_processs_limit(tmp_path):
    text = "word " * 60_000
    (tmp_path / "t.csv").write_text(f'premise,label\n"{text}",1\n')
    before = csv.field_size_limit(100)
    try:
        table = read_table(tmp_path / "t.csv", wanted=[["premise"]])
    finally:
        csv.field_size_limit(before)
    assert table.rows == [{"premise": text, "label": "1"}]


@pytest.mark.parametrize("layout", ["{}\n{}\n", "[{},\n{}]"], ids=["lines", "list"])
@pytest.mark.parametrize("levels", [101, 50_000])
def test_json_is_read_up_to_100_levels_deep(tmp_path, layout, levels):
    def row(levels):
        return f'{{"label": "x", "text": {"[" * (levels - 1)}{"]" * (levels - 1)}, "more": []}}'

    path = tmp_path / "rows.json"
    path.write_text(layout.format(row(100), row(100)))
    assert len(read_table(path, wanted=WANTED).rows) == 2
    path.write_text(layout.format(row(100), row(levels)))
    with pytest.raises(InputError, match="line 2: is nested more than 100 levels deep"):
        read_table(path, wanted=WANTED)

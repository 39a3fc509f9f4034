"""What kind of file a source is taken for, and what is said about it."""

import logging

import pytest

from tune_constraints.core import InputError, LoadContext
from tune_constraints.data import (
    Source,
    input_source,
    keep_apart,
    read_plain_lines,
    read_records,
    read_sentences,
    read_tagged,
)

FIELDS = {"text": ("text", "content"), "label": ("label",)}


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def texts(path, input_format=None, trained=None):
    source = input_source(path, LoadContext(input_format=input_format), trained)
    lines = read_plain_lines(source, setting="input", columns=FIELDS["text"])
    if lines is not None:
        return lines
    return read_records([source], FIELDS, setting="input", optional=["label"]).texts("text")


def sentences(path, input_format=None, trained=None, **options):
    source = input_source(path, LoadContext(input_format=input_format), trained)
    return [" ".join(words) for words in read_sentences([source], setting="input", **options)]


@pytest.mark.parametrize(
    "lines",
    [
        ["Good price, content, and size.", "Slow, dull, and long.", "Red, green, or blue."],
        ["Fine print, text, and more", "No commas here", "One, two"],
        ["Nice.", "content", "text, label"],
    ],
)
def test_prose_with_a_columns_name_in_it_is_no_table(write, lines):
    assert texts(write("new.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize("text", ["id,text\n1,Hi\n2,Yo\n", "id\tContent\n1\tHi\n2\tYo\n"])
def test_a_header_makes_a_table_whatever_the_name(write, text):
    assert texts(write("new.txt", text)) == ["Hi", "Yo"]


@pytest.mark.parametrize(
    ("name", "text", "as_table"),
    [
        ("new.txt", "Content\nLate\n", ["Late"]),
        ("new.txt", "id, text\n1, Hi\n", ["Hi"]),
        ("new.csv", "Size, content, and price.\nSlow, dull, long.\n", ["dull"]),
    ],
)
def test_a_first_line_in_doubt_is_refused_until_the_format_is_given(write, name, text, as_table):
    path = write(name, text)
    with pytest.raises(InputError, match=r"`--input-format csv`.*`--input-format text`"):
        texts(path)
    with pytest.raises(InputError, match=r"`format: csv`.*`format: text`"):
        read_plain_lines(Source(path=path), setting="unlabelled", columns=FIELDS["text"])
    assert texts(path, "text") == text.splitlines()
    assert texts(path, "csv") == as_table


@pytest.mark.parametrize(
    ("text", "as_conll"),
    [
        ("stop\ngo\nwait\n", ["stop go wait"]),
        ("the dog runs\na cat eats\n\nno man sings\n", ["the a", "no"]),
        ("7\tthe dog runs\n8\ta cat\n", ["7 8"]),
    ],
)
def test_sentences_are_never_merged_on_their_shape_alone(write, text, as_conll):
    path = write("new.txt", text)
    with pytest.raises(InputError, match=r"`--input-format conll`.*`--input-format text`"):
        sentences(path)
    assert len(sentences(path, "text")) == sum(map(bool, text.splitlines()))
    assert sentences(path, "conll") == as_conll


def test_a_column_of_tags_shows_conll(write):
    assert sentences(write("a.txt", "Text O\nme B-X\n")) == ["Text me"]
    assert sentences(write("b.txt", "a DT\ncat NN\n\nno DT\n"), tags=["DT", "NN"]) == [
        "a cat",
        "no",
    ]


def test_new_inputs_may_have_the_training_columns_or_the_usual_ones(write):
    for text in ["a\tHi, you\nb\tYo\n", 'text,id\n"Hi, you",a\nYo,b\n']:
        assert texts(write("new.tsv", text), trained={"text": 1}) == ["Hi, you", "Yo"]
    assert texts(write("new.txt", "body,id\nHi,a\n"), trained={"text": "body"}) == ["Hi"]
    for text in ["d1 a O\nd1 cat B-X\n", "a O\ncat B-X\n"]:
        assert sentences(write("new.conll", text), trained={"words": 1}) == ["a cat"]


def test_the_decision_is_said_once(write, caplog):
    path = write("a.dat", "a O\ncat B-X\n")
    with caplog.at_level(logging.INFO):
        read_tagged([Source(path=path)], setting="train")
    (record,) = caplog.records
    assert record.decision.format == "conll"
    assert record.message.startswith(f"train: reading {path} as CoNLL")


def test_a_format_that_the_reader_does_not_take_is_named(write):
    path = write("a.csv", "text,label\nHi,x\n")
    with pytest.raises(InputError, match=r"expected tables here, found plain text"):
        read_records([Source(path=path, format="text")], FIELDS, setting="train")
    with pytest.raises(InputError, match=r"--input-format: unknown format 'txt'.*'text'"):
        texts(path, "txt")


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("a.csv", "id,text\n1,Hi\n2,\n3,Yo\n", "skipped 1 empty row: row 2 (line 3)"),
        ("a.csv", "text\nHi\n\n\nYo\n\n", "skipped 2 blank rows: line 3, line 4"),
        ("a.csv", "text\nHi\ntext\nYo\n", "skipped 1 repeated header: line 3"),
        ("a.csv", "Lost\ntext\nHi\nYo\n", "skipped 1 line above the header: line 1"),
        ("a.txt", "Hi\n \nYo\n\n", "skipped 1 blank line: line 2"),
        ("a.jsonl", '{"text": "Hi"}\n{"text": NaN}\n{"text": "Yo"}', "1 empty row: row 2"),
    ],
)
def test_every_input_without_an_output_is_counted_in_a_warning(write, caplog, name, text, note):
    assert texts(write(name, text)) == ["Hi", "Yo"]
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert note in warning


@pytest.mark.parametrize("kind", ["table", "conll"])
def test_samples_of_one_file_for_different_splits_share_no_row(write, kind):
    if kind == "table":
        rows = "".join(f"w{n},{-1 if n % 11 == 0 else 'x'}\n" for n in range(44))
        path = write("a.csv", "text,label\n" + rows)
    else:
        path = write("a.conll", "".join(f"w{n} O\n\n" for n in range(40)))

    def drawn(train):
        sizes = {"train": train, "validation": {"fraction": 0.25}, "test": {"limit": 5, "seed": 3}}
        splits = {name: [Source(path=path, **size)] for name, size in sizes.items()}
        found = {}
        for name, sources in keep_apart(splits | {"unlabelled": [Source(path=path)]}).items():
            if kind == "table":
                found[name] = read_records(sources, FIELDS, setting=name, gold=["label"]).texts(
                    "text"
                )
            else:
                found[name] = [word for (word,) in read_tagged(sources, setting=name).words]
        return found

    small, large = drawn({"limit": 8}), drawn({"limit": 20})
    assert list(map(len, large.values())) == [20, 10, 5, 5]
    assert len({text for split in large.values() for text in split}) == 40
    assert (small["validation"], small["test"]) == (large["validation"], large["test"])
    assert set(small["train"]) < set(large["train"])
    with pytest.raises(InputError, match=r"^unlabelled: .*nothing is left"):
        drawn({"fraction": 0.9})


@pytest.mark.parametrize("whole", ["train", "validation", "test"])
def test_a_whole_file_leaves_out_the_samples_of_other_splits(write, whole):
    path = write("a.csv", "text,label\n" + "".join(f"w{n},x\n" for n in range(40)))
    splits = {
        name: [Source(path=path, limit=None if name == whole else 5)]
        for name in ("train", "validation", "test")
    }
    found = {
        name: read_records(sources, FIELDS, setting=name).texts("text")
        for name, sources in keep_apart(splits).items()
    }
    assert len(found[whole]) == 30
    assert len(set().union(*found.values())) == sum(map(len, found.values())) == 40

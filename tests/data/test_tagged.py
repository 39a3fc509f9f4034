"""The layouts in which tagged text comes."""

import csv
import io
import json

import pytest

from tune_constraints.core import InputError
from tune_constraints.data import Source, read_sentences, read_tagged

WORDS = [["Ada", "Lane", "owes", "10 000", "#"], ["null"]]
TAGS = [["B-PER", "I-PER", "O", "B-SUM", "O"], ["O"]]


@pytest.fixture
def read(tmp_path):
    def read(name, text, labelled=True, **settings):
        (tmp_path / name).write_text(text)
        source = Source(path=str(tmp_path / name), **settings)
        return read_tagged([source], setting="train", labelled=labelled)

    return read


def by_word(header, row, between=""):
    blocks = [
        "".join(
            row.format(n=n, at=at, word=word, tag=tag, first="" if at > 1 else f"Sentence: {n}")
            for at, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for n, sentence in enumerate(zip(WORDS, TAGS, strict=True))
    ]
    return header + between.join(blocks)


CONLLU = by_word("# looked at twice\n#\tx\n", "{at}\t{word}\t_\t{tag}\tX\t_\t0\tdep\t_\t_\n", "\n")
CONLLU = CONLLU.replace("3\towes", "3-4\towes10" + "\t_" * 8 + "\n3\towes")
CONLLU = CONLLU.replace("5\t#", "4.1\tgone" + "\t_" * 8 + "\n5\t#")
LAYOUTS = {
    "ids": ("a.csv", by_word("sentence_id,words,labels\n", "{n},{word},{tag}\n"), {}),
    "ids and blank rows": ("a.csv", by_word("sent_id,word,tag\n", "{n},{word},{tag}\n\n"), {}),
    "id once": ("a.csv", by_word("Sentence #,Word,POS,Tag\n", "{first},{word},X,{tag}\n"), {}),
    "id named sentence": ("a.txt", by_word("sentence\ttoken\ttag\n", "{n}\t{word}\t{tag}\n"), {}),
    "own id": (
        "a.csv",
        by_word("doc,word,tag\n", "{n},{word},{tag}\n"),
        {"columns": {"sentence_id": "doc"}},
    ),
    "no header": (
        "a.tsv",
        by_word("", "{n}\t{word}\t{tag}\n"),
        {"columns": {"sentence_id": 0, "words": 1, "tags": 2}},
    ),
    "blank rows": ("a.csv", by_word("words,tags\n", "{word},{tag}\n", ",\n"), {}),
    "blank lines": ("a.tsv", by_word("words\ttags\n", "{word}\t{tag}\n", "\n"), {}),
    "json": ("a", by_word("", '{{"sentence_id": {n}, "word": "{word}", "tag": "{tag}"}}\n'), {}),
    "tabs": ("a.txt", by_word("# any note\n", "{word}\t{tag}\n", "\n"), {}),
    "comments with tabs": ("a", by_word("# id 7\tarea=x\n", "{word}\t_\t{tag}\n", "\n"), {}),
    "empty cells": (
        "a.conll",
        by_word("", "{word}\t{first}\t{tag}\tx\n", "\n"),
        {"columns": {"tags": 2}},
    ),
    "aligned with tabs": (
        "a.conll",
        by_word("", "{word}\t\t{tag}\n", "\n"),
        {"columns": {"tags": 1}},
    ),
    "conllu": ("a.txt", CONLLU, {}),
    "conllu given as conll": ("a.txt", CONLLU, {"format": "conll"}),
    "conllu by number": ("a.conllu", CONLLU, {"columns": {"words": 1, "tags": 3}}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_a_word_to_a_line_gives_the_same_sentences(read, layout):
    name, text, settings = LAYOUTS[layout]
    found = read(name, text, **settings)
    assert (found.words, found.tags) == (WORDS, TAGS)
    assert read(name, text, labelled=False, **settings).words == WORDS
    assert len(read(name, text, limit=1, **settings)) == 1


def test_conllu_columns_have_names(read):
    assert read("a.conllu", CONLLU, columns={"tags": "xpos"}).tags == [["X"] * 5, ["X"]]


def test_a_blank_in_conllu_is_no_gold_tag(read):
    text = CONLLU.replace("I-PER", "_")
    assert read("a.conllu", text).tags[0][:3] == ["B-PER", None, "O"]
    assert read("a.conllu", text, label_map={"_": "X"}).tags[0][:3] == ["B-PER", "X", "O"]
    assert read("a.conllu", text, columns={"tags": "feats"}).tags[1] == ["_"]  # It has none.


def test_spaces_may_part_the_columns(read):
    text = "# the first one\n# O\n1 B-X\n\n1 O\n2 O\n3 O\n"
    assert read("a.conll", text).words == [["#", "1"], ["1", "2", "3"]]
    assert read("a.conllu", "1-2 ab _ _\n1 a _ X\n2 b _ Y\n").tags == [["X", "Y"]]


def test_a_sentence_of_numbers_is_no_column_of_numbers(read):
    assert read("a.conll", "Won V O\n\n1 CD O\n2 CD O\n3 CD O\n").words[1] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("a.conll", "a O\n" * 101, "all its 101 words are one sentence"),
        ("a.csv", "sentence_id,word,tag\n1,a,O\n2,b,O\n1,c,O\n", "the id of an earlier one"),
    ],
)
def test_doubtful_sentence_ends_are_warned_of(read, caplog, name, text, warning):
    read(name, text)
    assert warning in caplog.text


def test_a_sentence_to_a_row_with_no_header(read):
    found = read("a.tsv", "a cat\tO B-X\nthe dog\tO B-X\nno\tO\n", columns={"words": 0, "tags": 1})
    assert found.words == [["a", "cat"], ["the", "dog"], ["no"]]


@pytest.mark.parametrize("text", ["a\tO\n \tB-X\nb\tI-X\n", "a O\n  B-X\nb I-X\n"])
def test_a_blank_word_keeps_its_tag(read, text):
    found = read("a.conll", text)
    assert (found.words, found.tags) == ([["a", " ", "b"]], [["O", "B-X", "I-X"]])


def test_minus_one_is_no_gold_tag(read):
    rows = [[0, -1], [-1, -1], [1, 1]]
    text = "".join(json.dumps({"words": "a b", "tags": tags}) + "\n" for tags in rows)
    found = read("a.jsonl", text, label_names=["O", "PER"], label_map={"PER": "B-PER"})
    assert found.tags == [["O", None], ["B-PER", "B-PER"]]
    with pytest.raises(InputError, match=r"none of its 1 rows has a gold label.*Remove `train`"):
        read("a.conll", "a -1\nb -1\n")


TEXT = " Ada Lane, of 東京, left."
SPANS = [(1, 9, "PER"), (14, 16, "LOC")]
TOOLS = {
    "doccano": {"label": [list(span) for span in SPANS]},
    "doccano relations": {
        "entities": [{"id": 1, "start_offset": s, "end_offset": e, "label": k} for s, e, k in SPANS]
    },
    "spaCy, with a space in a span": {"entities": [[0, 9, "PER"], [13, 16, "LOC"]]},
    "Prodigy": {
        "tokens": [{"text": "Ada", "start": 1, "end": 4, "id": 0}],
        "spans": [{"start": s, "end": e, "label": k} for s, e, k in SPANS],
    },
    "typed": {"entities": [{"start": s, "end": e, "type": k} for s, e, k in SPANS]},
    "Label Studio": {
        "label": [{"start": s, "end": e, "text": TEXT[s:e], "labels": [k]} for s, e, k in SPANS]
    },
}


def span_rows(**cells):
    return json.dumps({"text": TEXT, **cells}) + "\n"


@pytest.mark.parametrize("write_cell", [None, json.dumps, str])
@pytest.mark.parametrize("tool", TOOLS)
def test_character_spans_become_tags(read, tool, write_cell):
    cells = TOOLS[tool]
    rows = [{"text": TEXT, **cells}, {"text": "Nobody!", **{key: [] for key in cells}}]
    rows[1] |= {"tokens": cells["tokens"]} if "tokens" in cells else {}
    text = "".join(json.dumps(row) + "\n" for row in rows)
    if write_cell:
        out = io.StringIO()
        body = [[row["text"], *(write_cell(row[key]) for key in cells)] for row in rows]
        csv.writer(out).writerows([["text", *cells], *body])
        text = out.getvalue()
    found = read("a.csv" if write_cell else "a.jsonl", text)
    assert found.words == [
        ["Ada", "Lane", ",", "of", "東", "京", ",", "left", "."],
        ["Nobody", "!"],
    ]
    assert found.tags == [["B-PER", "I-PER", "O", "O", "B-LOC", "I-LOC", "O", "O", "O"], ["O", "O"]]
    assert found.raw_text


def test_what_an_annotator_turned_down_has_no_gold(read, caplog):
    answers = {"accept": "PER", "reject": "BAD", "ignore": "ODD"}
    text = "".join(span_rows(spans=[[1, 4, k]], answer=a) for a, k in answers.items())
    assert [tags[0] for tags in read("a.jsonl", text).tags] == ["B-PER"]
    assert "dropped 2 of the rows" in caplog.text


def test_new_text_is_split_as_raw_training_text_was(tmp_path):
    (tmp_path / "new.txt").write_text("Lane, too.")
    found = read_sentences([Source(path=str(tmp_path / "new.txt"))], setting="x", raw_text=True)
    assert found == [["Lane", ",", "too", "."]]


def test_spans_that_fit_no_tags_are_counted(read, caplog):
    found = read("a.jsonl", span_rows(label=[[1, 4, "FIRST"], [1, 7, "PER"]]))
    assert (found.words[0][:3], found.tags[0][:3]) == (["Ada", "La", "ne"], ["B-PER", "I-PER", "O"])
    assert "1 spans start or end inside a word" in caplog.text
    assert "dropped 1 spans that overlap" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "doc,word,tag\n1,a,O\n1,b,O\n", "one word in each row.*sentence_id: NAME"),
        ("a.csv", "sentence_id,word,tag\n1,a,O\n1,b,\n", "line 3: the tag is empty"),
        ("a.tsv", "7\ta\tO\n7\tb\tO\n8\tc\tO\n", "add `sentence_id: 0`"),
        ("a.json", '[{"data": {"text": "a"}, "annotations": []}]', "export JSON-MIN"),
        ("a.tsv", "a cat\tO B-X\n", "expected one tag.*`format: tsv`"),
        ("a.jsonl", span_rows(label=[[20, 99, "X"]]), "line 1: the span from character 20 to 99"),
        ("a.jsonl", span_rows(label=[["PER", 1, 4]]), "expected character spans such as"),
        (
            "a.jsonl",
            span_rows(label=[{"start": 2, "end": 5, "text": "Ada", "labels": ["X"]}]),
            "'Ada' is not at characters 2 to 5",
        ),
        ("a.jsonl", span_rows(tokens=["Ada"], label=[[0, 1, "X"]]), "Spans that count words"),
    ],
)
def test_faults_are_named(read, name, text, message):
    with pytest.raises(InputError, match=f"^train: .*{message}"):
        read(name, text)

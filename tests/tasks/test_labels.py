"""Labels are text as written."""

import csv
import json

import pytest

from tests.internals import TEXT_FIELDS
from tests.tasks.no_code import load
from tests.tiny_encoder import make_tiny_encoder
from tune_constraints.core import InputError
from tune_constraints.data import Source, read_pairs
from tune_constraints.tasks._classification import Classification
from tune_constraints.tasks._classification._reading import read_examples


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_tiny_encoder(tmp_path_factory.mktemp("encoder"))


def table(path, cells, header=("text", "label")):
    rows = [(*["a dog"] * (len(header) - 1), cell) for cell in cells]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


@pytest.fixture
def labels(tmp_path):
    def labels(cells, source=(), known=(), **options):
        given = {"path": table(tmp_path / "a.csv", cells), **dict(source)}
        data = {"train": given, "validation": given}
        parsed = Classification.Options.parse(
            {"data": data, "encoder": "x", "rules": "a", **options}
        )
        return read_examples(parsed, TEXT_FIELDS, None, known).names["train"]

    return labels


def test_numbers_keep_their_spelling(labels):
    cells = ["0117", "117", "1.0", "1", "+1", "-01"]
    assert labels(cells) == [[cell] for cell in cells]
    assert labels(["01|1", "0117"], multi_label=True) == [["01", "1"], ["0117"]]
    assert labels(["1.0", "01"], {"label_names": ["01", "b"]}) == [["b"], ["01"]]


def test_minus_one_is_no_gold_label_unless_it_is_named(labels, caplog):
    cells = ["1", "-1", "0", "-1.0"]
    assert labels(cells, {"label_names": ["0", "1"]}) == [["1"], ["0"]]
    assert labels(["a", "-1"]) == [["a"]]
    assert len(labels(["-1"] + ["0", "1"] * 20)) == 40
    assert "dropped 2 of the rows" in caplog.text and "label_map: {-1" in caplog.text
    assert labels(["[1, -1]", "[-1]", "[]"]) == [["1"], []]
    assert labels(cells[:2], {"label_map": {-1: "bad"}}) == [["1"], ["bad"]]
    assert labels(cells[:2], labels=["-1", "1"]) == [["1"], ["-1"]]
    assert labels(["a", "?"], {"label_map": {"?": -1}}) == [["a"]]
    with pytest.raises(InputError, match=r"-1 marks a row with no gold label.*Remove `train`"):
        labels(["-1", "-1"], {"label_names": ["a", "b"]})


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "-1", "0", "-1.0"],
        ["1", "-1", "0", "n/a"],
        ["-1"] + ["+1"] * 40,
        ["-1"] + ["-2", "0", "1", "2"] * 10,
    ],
)
def test_minus_one_that_may_be_a_class_is_not_dropped(labels, cells):
    with pytest.raises(InputError, match=r"labels are -1.*label_map.*label_names"):
        labels(cells)


def test_minus_one_must_be_named_as_the_file_spells_it(labels):
    with pytest.raises(InputError, match=r"label_map: \{'-1.0': no\}"):
        labels(["1.0", "-1.0"], {"label_map": {-1: "no"}})
    assert labels(["1.0", "-1.0"], {"label_map": {"-1.0": "no"}}) == [["1.0"], ["no"]]


@pytest.mark.parametrize("mark", "|;,")
def test_a_cell_that_may_be_a_set_of_labels_is_not_taken_for_one_label(labels, mark):
    cells = ["a", f"a{mark}b"]
    with pytest.raises(InputError, match="may be one label or several"):
        labels(cells)
    assert labels(cells, multi_label=True) == [["a"], ["a", "b"]]
    assert labels(cells, multi_label=False) == labels(cells, known=cells) == [["a"], [cells[1]]]


def test_label_map_renames_text_and_named_integers(labels):
    source = {"label_map": {"Bill": "bill", "0117": "x", "b": "c"}, "label_names": ["a", "b"]}
    assert labels(["Bill", "0117", "0", "1"], source) == [["bill"], ["x"], ["a"], ["c"]]
    with pytest.raises(InputError, match="write 117 in quotes"):
        labels(["a"], {"label_map": {117: "x"}})


@pytest.mark.parametrize(
    ("cells", "known", "expected"),
    [
        (["a#b", "b"], [], [["a", "b"], ["b"]]),
        (["C#", "C", "F#"], [], [["C#"], ["C"], ["F#"]]),
        (["FOOD#PRICE", "FOOD#TASTE"], [], [["FOOD#PRICE"], ["FOOD#TASTE"]]),
        ([json.dumps({"choices": ["a, b", "c"]}), "c"], [], [["a, b", "c"], ["c"]]),
        (["Oil, gas", "Coal"], ["Oil, gas"], [["Oil, gas"], ["Coal"]]),
        (["Coal, Oil, gas, Tin"], ["Oil, gas"], [["Coal", "Oil, gas", "Tin"]]),
        (["R|D;Tin", "R|D"], ["R|D"], [["R|D", "Tin"], ["R|D"]]),
    ],
)
def test_sets_of_labels(labels, cells, known, expected):
    assert labels(cells, known=known, multi_label=True) == expected


@pytest.mark.parametrize("cell", ['{"taxonomy": ["a", "b"]}', "{'a', 'b'}", "[a, b]", "('a', 'b')"])
def test_scraps_of_printed_data_are_never_labels(labels, cell):
    with pytest.raises(InputError, match="line 2: expected a list of label names"):
        labels([cell], multi_label=True)


def test_a_hierarchy_keeps_its_codes_and_its_names_whole(tmp_path, encoder):
    (tmp_path / "tree.csv").write_text('parent,child\n01,0117\n1,117\n,"Oil, gas"\n')
    path = table(tmp_path / "a.csv", ["0117", "117", "Oil, gas"])
    rules = [{"hierarchy": str(tmp_path / "tree.csv")}]
    _, data = load(Classification, path, encoder=encoder, rules=rules, add_ancestors=True)
    assert data.info["labels"] == ["01", "0117", "1", "117", "Oil, gas"]
    assert data.info["hierarchies"] == {"0": [["01", "0117"], ["1", "117"]]}


def test_a_rule_written_for_labels_read_as_integers_still_holds(tmp_path, encoder, caplog):
    path = table(tmp_path / "a.csv", ["01|0117", "11|117"])
    options = {"encoder": encoder, "multi_label": True}
    task, data = load(Classification, path, rules=["117 -> not 1"], **options)
    assert task.constraints(data.info)[0].positions == [0, 3]
    assert "there is no label 1, so it is taken for 01" in caplog.text
    with pytest.raises(InputError, match="unknown label '1'"):
        load(Classification, table(tmp_path / "a.csv", ["01|001"]), rules=["not 1"], **options)


def test_nli_labels_as_other_corpora_spell_them(tmp_path):
    def read(cells, **settings):
        path = table(tmp_path / "a.csv", cells, ("premise", "hypothesis", "label"))
        return read_pairs([Source(path=path, **settings)], setting="train").labels.tolist()

    assert read(["contradictory", "entails", "e", "N", "c"]) == [2, 0, 0, 1, 2]
    assert read(["REFUTES"], label_map={"REFUTES": "contradiction"}) == [2]
    with pytest.raises(InputError, match=r"`label_map: \{REFUTES: LABEL\}`"):
        read(["REFUTES"])
    with pytest.raises(InputError, match=r"two-way.*`classification`.*text_pair") as refusal:
        read(["not_entailment"])
    assert "Did you mean" not in str(refusal.value)

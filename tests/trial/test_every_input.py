"""`predict` gives one output for each input, or a warning that counts the others."""

import json
import logging
import shutil
from functools import cache

import pandas as pd
import pytest

from tests.released.releases import RELEASES
from tests.released.test_stored_tasks import MADE_IN
from tune_constraints import InputError, load_model

LONG = "a dog " * 300
ROWS = {
    "classification-frozen": {"text": "a dog runs"},
    "tagging-mlp": {"words": "a dog runs"},
    "nli-lstm-siamese": {"premise": "a dog", "hypothesis": "a cat"},
    "srl-mlp": {"words": "a dog runs", "predicate": "2"},
    "ste": {"source": "azbz"},
}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    shutil.copytree(RELEASES[0] / "encoder", root / "encoder")

    @cache
    def load(name):
        file = shutil.copytree(RELEASES[0] / "exports" / name, root / name) / "export.json"
        file.write_text(file.read_text().replace(MADE_IN, json.dumps(str(root))[1:-1]))
        return load_model(file.parent, device="cpu")

    return load


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("name", ROWS)
def test_empty_rows_are_counted_wherever_they_stand(model_of, tmp_path, caplog, name, suffix):
    row, path = ROWS[name], tmp_path / f"new.{suffix}"
    empty = dict.fromkeys(row)
    WRITERS[suffix](pd.DataFrame([empty, row, empty, row, empty]), path)
    if (name, suffix) == ("ste", "jsonl"):
        with pytest.raises(InputError, match="line 1: expected a source"):
            model_of(name).predict(path)
        return
    assert len(model_of(name).predict(path)) == 2
    (warning,) = warnings_in(caplog)
    assert "skipped 3 " in warning


@pytest.mark.parametrize("name", ROWS)
def test_predictions_line_up_with_the_rows_of_a_dataframe(model_of, name):
    frame = pd.DataFrame([ROWS[name], dict.fromkeys(ROWS[name]), ROWS[name]])
    with pytest.raises(InputError, match=r"the first is row 1, from 0|line 2: expected a source"):
        model_of(name).predict(frame)
    assert len(model_of(name).predict(frame.dropna())) == 2


@pytest.mark.parametrize("name", ROWS)
def test_repeated_ids_and_inputs_each_get_their_output(model_of, tmp_path, name):
    row = ROWS[name]
    frame = pd.DataFrame([row, dict.fromkeys(row), row, row]).assign(id=["7", "8", "9", "9"])
    frame.to_csv(tmp_path / "new.csv", index=False)
    found = model_of(name).predict(tmp_path / "new.csv", id_column="id")
    assert [each["id"] for each in found] == ["7", "9", "9"]


@pytest.mark.parametrize(
    ("name", "long"),
    [
        ("classification-frozen", {"text": LONG}),
        ("classification-finetuned", {"text": LONG}),
        ("nli-lstm-siamese", {"premise": LONG, "hypothesis": "a cat"}),
    ],
)
def test_truncated_texts_are_counted(model_of, caplog, name, long):
    assert len(model_of(name).predict([long, dict.fromkeys(long, "a cat")])) == 2
    (warning,) = warnings_in(caplog)
    assert warning.startswith("1 of 2 texts") and "truncated" in warning


@pytest.mark.parametrize(("column", "warns"), [("text", True), ("word", False)])
def test_joining_rows_that_may_be_sentences_is_a_warning(model_of, tmp_path, caplog, column, warns):
    (tmp_path / "new.csv").write_text(f"sentence_id,{column}\n1,dog\n1,runs\n2,man\n")
    found = model_of("tagging-mlp").predict(tmp_path / "new.csv")
    assert [each["words"] for each in found] == [["dog", "runs"], ["man"]]
    assert any("2 sentences" in warning for warning in warnings_in(caplog)) == warns

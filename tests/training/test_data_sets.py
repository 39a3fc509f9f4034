"""Splits that are data sets, with texts and ragged rows, and a `collate` that augments."""

import logging
import pickle
import random

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from tests.internals import Overlap, patch_internal
from tests.training.toy import Toy, soft, train, trainer
from tune_constraints.algorithms import Static
from tune_constraints.constraints import EACH, Is, Rule
from tune_constraints.core import InputError, LoadContext
from tune_constraints.training import Data, Split, Task, check_task, iterate_batches, predict

ARRAYS = {name: split.arrays for name, split in Toy().load(LoadContext()).splits.items()}
IMAGES = datasets.Features({"x": datasets.Image(), "y": datasets.Value("int64")})


class Counting(Dataset):
    def __init__(self, columns):
        self.columns, self.reads = columns, 0

    def __len__(self):
        return len(next(iter(self.columns.values())))

    def __getitem__(self, row):
        self.reads += 1
        return {name: values[row] for name, values in self.columns.items()}


class Noisy(Counting):
    def __getitem__(self, row):
        example = super().__getitem__(row)
        noise = torch.randn(4).numpy() + np.random.rand() + random.random()
        return example | {"x": example["x"] + noise / 10}


def as_lists(columns):
    return {name: [np.asarray(row).tolist() for row in rows] for name, rows in columns.items()}


def large_arrow(columns):
    with pytest.MonkeyPatch.context() as patch:
        patch_internal(patch, "MOST_IN_MEMORY", 0)
        return Split(datasets.Dataset.from_dict(as_lists(columns)))


FORMS = {
    "dict": lambda columns: columns,
    "torch": Counting,
    "frame": lambda columns: pd.DataFrame(as_lists(columns)).rename(index=lambda row: -row),
    "dicts": lambda columns: pd.DataFrame(as_lists(columns)).to_dict("records"),
    "arrow": lambda columns: datasets.Dataset.from_dict(as_lists(columns)).with_format("torch"),
    "large arrow": large_arrow,
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def outcome(task, splits):
    data = pickle.loads(pickle.dumps(Data(**splits)))
    check_task(task, data, longest=True)
    run = trainer(soft(Static()), task, data, eval_batch_size=7)
    return train(run, 2).tolist(), run.evaluate()


def pairs(columns):
    return TensorDataset(*(torch.tensor(array) for array in columns.values()))


def lazy_pairs(columns):
    return torch.utils.data.ConcatDataset([pairs(columns)])


@pytest.mark.parametrize("form", [*FORMS.values(), pairs, lazy_pairs])
def test_every_form_trains_as_arrays_do(form):
    found = outcome(Toy(), {name: form(columns) for name, columns in ARRAYS.items()})
    assert found == outcome(Toy(), ARRAYS)


class Tagger(Task):
    def load(self, context):
        raise NotImplementedError

    def model(self, info):
        return nn.Embedding(5, 3)

    def constraints(self, info):
        return [Rule("follows", Is(2, at=EACH) >> Is(1, at=EACH - 1))]


TOKENS = [[(row + at) % 5 for at in range(1 + row % 4)] for row in range(20)]
RAGGED = {"x": TOKENS, "y": [[token % 3 for token in row] for row in TOKENS]}


def by_hand(padding):
    x = np.array([row + [0] * (4 - len(row)) for row in TOKENS])
    mask = np.arange(4) < np.array([[len(row)] for row in TOKENS])
    return {"x": x, "y": np.where(mask, x % 3, padding), "mask": mask}


def tagged(labelled, unlabelled):
    return outcome(Tagger(), {"train": labelled, "validation": labelled, "unlabelled": unlabelled})


def assert_as_padded_by_hand(labelled, unlabelled):
    whole = by_hand(-1)
    weights, metrics = tagged(whole, {name: whole[name] for name in ("x", "mask")})
    assert 0 < metrics["performance"] < 1
    assert tagged(labelled, unlabelled) == (pytest.approx(weights, abs=1e-6), metrics)


@every_form
def test_ragged_rows_train_as_padded_ones_do(form):
    assert_as_padded_by_hand(form(RAGGED), form({"x": TOKENS}))


def test_minus_100_is_padding_and_the_task_still_sees_its_own_mark():
    split = by_hand(-100)
    assert_as_padded_by_hand(split, {name: split[name] for name in ("x", "mask")})
    assert next(iterate_batches(Tagger(), Split(split), 4))["y"].min() == -100


@pytest.mark.parametrize("accumulate", [1, 2])
def test_minus_100_without_a_mask_is_an_unknown_label(accumulate):
    found = []
    for mark in (-1, -100):
        split = {name: by_hand(mark)[name] for name in "xy"}
        run = trainer(task=Tagger(), data=Data(split, split), accumulate=accumulate)
        found.append((train(run, 1).tolist(), run.evaluate()))
    assert found[0] == found[1]


def test_rows_of_one_length_are_ragged_if_another_split_is(tmp_path):
    data = Data(RAGGED, {"x": [[1, 2]], "y": [[1, 2]]})
    (tmp_path / "new.jsonl").write_text('{"x": [3, 4]}\n')
    new, _ = Tagger().read_inputs(tmp_path / "new.jsonl", data.info, LoadContext(), tmp_path)
    for split in (data.splits["validation"], new):
        batch = next(iterate_batches(Tagger(), split, 4))
        assert batch["mask"].tolist() == batch["x_mask"].tolist() == [[True, True]]


def test_ragged_inputs_with_one_label_each_get_no_output_mask():
    batch = next(iterate_batches(Tagger(), Split({"x": [[], [7, 8], [9]], "y": [0, 1, 2]}), 3))
    assert {name: value.tolist() for name, value in batch.items()} == {
        "x": [[0, 0], [7, 8], [9, 0]],
        "x_mask": [[False, False], [True, True], [True, False]],
        "y": [0, 1, 2],
    }
    assert batch["x"].dtype == torch.long


class Reader(Tagger):
    def collate(self, rows, shared):
        x = [torch.tensor([int(word) for word in text.split()]) for text in rows["text"]]
        return {**rows, "x": nn.utils.rnn.pad_sequence(x, batch_first=True)}


@every_form
def test_texts_reach_collate_and_the_metrics(form):
    texts = [" ".join(map(str, row)) for row in TOKENS]
    columns = {"text": texts, "words": [text.split() for text in texts], "y": RAGGED["y"]}
    data = Data(form(columns), form(columns))
    model = trainer(task=Reader(), data=data).model
    found = predict(Reader(), model, data.splits["validation"], data.info, batch_size=3)
    assert torch.equal(found.labels, predict(Tagger(), model, Split(by_hand(-1)), {}).labels)
    assert found.gold.tolist() == by_hand(-1)["y"].tolist()
    assert (found.arrays["text"], found.arrays["words"]) == (texts, columns["words"])
    assert next(iterate_batches(Reader(), data.splits["train"].take([7, 2]), 2))["text"] == [
        texts[7],
        texts[2],
    ]


def test_a_data_set_is_read_a_batch_at_a_time_and_only_its_labels_are_kept():
    source = Counting(ARRAYS["validation"])
    split = Split(source)
    assert (list(split.arrays), split.columns) == (["y"], ["x", "y"])
    source.reads = 0
    next(iterate_batches(Toy(), split, 3))
    assert source.reads == 3
    assert list(large_arrow(ARRAYS["train"]).arrays) == ["y"]
    assert list(Split(FORMS["arrow"](ARRAYS["train"])).arrays) == ["x", "y"]


@every_form
def test_the_fingerprint_follows_every_value(form):
    def fingerprint(**changes):
        columns = {"x": [[1.0]] * 300, "ids": [[1], [2, 3]] * 150, "text": ["a"] * 300}
        for name, last_two in changes.items():
            columns[name] = columns[name][:-2] + last_two
        return Data(form(columns | {"y": [0] * 300}), ARRAYS["validation"]).fingerprint()

    changed = [
        fingerprint(x=[[1.0], [1.5]]),
        fingerprint(ids=[[1, 2], [3]]),
        fingerprint(text=["aa", ""]),
    ]
    assert fingerprint() == fingerprint()
    assert len({fingerprint(), *changed}) == 4


def test_random_augmentation_changes_neither_the_fingerprint_nor_a_resumed_run(caplog):
    def load():
        return Data(Noisy(ARRAYS["train"]), ARRAYS["validation"])

    assert load().fingerprint() == load().fingerprint()
    whole, resumed = trainer(data=load()), trainer(data=load())
    train(whole, 1)
    resumed.load_state_dict(whole.state_dict())
    assert torch.equal(train(resumed, 1), train(whole, 1))
    assert not torch.equal(train(whole, 0), train(trainer(), 2))
    assert not caplog.records


def test_a_transform_runs_at_every_reading():
    source = datasets.Dataset.from_dict(as_lists(ARRAYS["train"]))
    split = Split(source.with_transform(lambda rows: rows | {"x": torch.randn(len(rows["y"]), 4)}))
    first, second = (next(iterate_batches(Toy(), split, 3))["x"] for _ in range(2))
    assert not torch.equal(first, second)


def test_randomness_that_no_seed_reaches_draws_a_warning(caplog):
    class Unseeded(Counting):
        def __getitem__(self, row):
            return np.random.default_rng().random(4), 0

    with caplog.at_level(logging.WARNING):
        Split(Unseeded(ARRAYS["train"]))
    assert "Unseeded gives other examples" in caplog.text


def test_collate_is_told_of_training_steps_alone():
    seen = set()

    class Augmented(Toy):
        def collate(self, rows, shared, training):
            seen.add((training, "y" in rows))
            return super().collate(rows, shared, training=training)

    run = trainer(soft(Static()), Augmented())
    run.train_epoch()
    assert seen == {(True, True), (True, False)}
    seen.clear()
    run.evaluate()
    predict(run.task, run.model, run.data.splits["train"], {})
    assert seen == {(False, True)}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DataLoader([1]), "must be a dict of arrays.*found DataLoader"),
        (iter([]), "must be a dict of arrays.*found list_iterator"),
        (np.zeros((3, 2)), "must be a dict of arrays.*found ndarray"),
        ([], "found an empty list"),
        ([{"x": 1, "y": 0}, {"x": 1}], r"same keys, found \['x'\] in row 1"),
        ([(1, 2, 3)], "found 3 values in row 0"),
        ({"x": [1, 2], "y": ["cat", "dog"]}, "'y' must hold numbers.*'cat' in row 0"),
        (pd.DataFrame({"x": [1, 2], "y": [0, None]}), "found None in row 1"),
        ({"x": [1, 2], "y": [0, [1, 2]]}, "one label in every row"),
        ({"x": "text", "y": [0]}, "'x' must have one row per example"),
        ({"x": ["a", "b"], "y": [0]}, "one row per example, found rows"),
        (
            Counting({"text": ["a"], "label": [0]}),
            r"under 'y', found the columns \['text', 'label'\]",
        ),
    ],
)
def test_a_bad_split_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        Data(source, ARRAYS["validation"])


@pytest.mark.parametrize("widths", [(3, 3), (3, 5)])
def test_the_images_of_a_data_set_arrive_as_tensors(widths):
    images = [np.full((2, width), 7, np.uint8) for width in widths]
    source = datasets.Dataset.from_dict({"x": images, "y": [0, 1]}, features=IMAGES)
    batch = next(iterate_batches(Toy(), Split(source), 2))
    assert batch["x"].shape == (2, 2, max(widths))
    assert batch["x"].sum((1, 2)).tolist() == [14 * width for width in widths]


def test_ragged_labels_of_a_large_vocabulary_stay_whole():
    assert Split({"y": [[50_000], [1, -100]]}).arrays["y"].tolist() == [[50_000, -1], [1, -100]]


def test_a_data_set_is_compared_with_arrays_without_being_read_again():
    train = Counting(ARRAYS["train"])
    rows = {k: np.r_[own[:3], ARRAYS["validation"][k][:2]] for k, own in train.columns.items()}
    data = Data(train, rows)
    train.reads = 0
    assert Overlap(Toy(), data).shared("validation", "train").tolist() == [True] * 3 + [False] * 2
    assert train.reads == 0

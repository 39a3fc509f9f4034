"""Batch normalisation never trains on one example, and other models keep their batches."""

import pytest
import torch
from torch import nn

from tests.training.toy import Toy, soft, trainer
from tune_constraints.algorithms import Static
from tune_constraints.core import InputError
from tune_constraints.training import Data


class Frozen(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


def of_images():
    return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.BatchNorm2d(1), nn.Flatten())


def batch_sizes(layer, rows, unlabelled=None, **options):
    """The sizes of an epoch's batches, which must hold every labelled row once."""
    seen = []

    class Normalised(Toy):
        def model(self, info):
            return nn.Sequential(layer, super().model(info))

        def forward(self, model, batch):
            if model.training and "y" in batch:
                seen.append(batch["row"].tolist())
            return super().forward(model, batch)

        def loss_denominator(self, batch):
            return batch["y"].numel()

    split = {"x": torch.randn(rows, 4), "y": torch.ones(rows, 3), "row": torch.arange(rows)}
    data = Data(split, split, unlabelled=unlabelled)
    trainer(soft(Static()), Normalised(), data, **options).train_epoch()
    assert sorted(row for batch in seen for row in batch) == list(range(rows))
    return [len(batch) for batch in seen]


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (17, {}, [8, 5, 4]),
        (18, {}, [8, 8, 2]),
        (5, {"batch_size": 2}, [2, 3]),
        (11, {"accumulate": 2}, [3, 3, 3, 2]),
    ],
)
def test_a_lone_row_joins_others(rows, options, expected):
    assert batch_sizes(nn.BatchNorm1d(4), rows, **options) == expected


@pytest.mark.parametrize("layer", [nn.Identity(), Frozen(4), of_images()])
def test_a_model_that_can_train_on_one_row_still_does(layer):
    assert batch_sizes(layer, 17) == [8, 8, 1]


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 6, "accumulate": 4}])
def test_batches_that_are_all_too_small_are_refused(options):
    with pytest.raises(InputError, match=r"Raise train\.batch_size"):
        batch_sizes(nn.BatchNorm1d(4), 12, **options)


def test_unlabelled_batches_that_are_too_small_are_refused():
    with pytest.raises(InputError, match=r"Raise train\.unlabelled_batch_size"):
        batch_sizes(nn.BatchNorm1d(4), 16, {"x": torch.randn(9, 4)}, unlabelled_batch_size=1)

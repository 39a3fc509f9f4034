"""The unlabelled batches that go with a `transformers.Trainer`'s labelled ones."""

from collections.abc import Callable, Sized
from typing import Any

import torch
from torch.utils.data import Dataset, IterableDataset

from tune_constraints._seeding import stream
from tune_constraints.constraints import Batch
from tune_constraints.core import InputError


class UnlabelledBatches:
    """Endless shuffled passes over a dataset. A batch follows from its number, so none is saved."""

    def __init__(
        self, dataset: Dataset, collate: Callable[[list[Any]], Batch], size: int, seed: int
    ) -> None:
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise InputError(
                "unlabelled_dataset must have a length and take an index, found "
                f"{type(dataset).__name__}"
            )
        if not len(dataset) or size < 1:
            raise InputError(
                "unlabelled_dataset and unlabelled_batch_size each need at least one example, "
                f"found {len(dataset)} and {size}"
            )
        self._dataset, self._collate, self._seed = dataset, collate, seed
        self._length, self._size = len(dataset), min(size, len(dataset))
        self._pass, self._order = -1, torch.empty(0)

    def __getitem__(self, number: int) -> Batch:
        places = range(number * self._size, (number + 1) * self._size)
        return self._collate([self._dataset[self._row(place)] for place in places])

    def _row(self, place: int) -> int:
        number, offset = divmod(place, self._length)
        if number != self._pass:
            generator = stream(self._seed, number, "unlabelled")
            self._pass, self._order = number, torch.randperm(self._length, generator=generator)
        return int(self._order[offset])

"""From sentences to one row for each predicate, and from rows to batches without padding."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Batch
from tune_constraints.data import SRL_TAGS, Frame, Sentence
from tune_constraints.models import lay_out

MAX_DISTANCE = 32
"""Words further from the predicate than this share the embedding of this distance."""

Starts = Mapping[tuple[str, ...], int]


def frames_of(sentences: Sequence[Sentence]) -> Iterator[tuple[list[str], Frame]]:
    return ((sentence.words, frame) for sentence in sentences for frame in sentence.frames)


def frame_arrays(
    sentences: Sequence[Sentence], starts: Starts, labelled: bool
) -> dict[str, np.ndarray]:
    """`frame` [n, 3] and, if `labelled`, `y` [n, longest].

    A frame is its sentence's first row in the table of features, its length, and the position of
    the predicate's first word.
    """
    frames = list(frames_of(sentences))
    rows = [(starts[tuple(words)], len(words), frame.predicate[0]) for words, frame in frames]
    arrays = {"frame": np.array(rows, np.int64)}
    if labelled:
        labels = {tag: label for label, tag in enumerate(SRL_TAGS)}
        arrays["y"] = np.full((len(rows), arrays["frame"][:, 1].max()), PADDING, np.int8)
        for row, (words, frame) in enumerate(frames):
            arrays["y"][row, : len(words)] = [labels[tag] for tag in frame.tags]
    return arrays


def collate_frames(rows: Batch, features: Tensor, recurrent: bool) -> dict[str, Tensor]:
    """A batch of B frames as their W real words, one frame after another.

    `words` [W, D] and `predicates` [B, D] are features. For each word, `owners` is its frame,
    `distances` its offset from the predicate (from 0), and `cells` its flat index in `mask` [B, N].
    """
    starts, lengths, predicates = rows["frame"].numpy().T
    mask = np.arange(lengths.max()) < lengths[:, None]
    owners, positions = mask.nonzero()
    offsets = (positions - predicates[owners]).clip(-MAX_DISTANCE, MAX_DISTANCE)
    batch = {
        "words": features.index_select(0, torch.from_numpy(starts[owners] + positions)),
        "predicates": features.index_select(0, torch.from_numpy(starts + predicates)),
        "owners": torch.from_numpy(owners.copy()),
        "distances": torch.from_numpy(offsets + MAX_DISTANCE),
        "cells": torch.from_numpy(owners * mask.shape[1] + positions),
        "mask": torch.from_numpy(mask),
    }
    if recurrent:
        batch["gaps"], batch["places"] = lay_out(rows["frame"][:, 1])
    if "y" in rows:
        batch["y"] = rows["y"][:, : mask.shape[1]].long()
    return batch

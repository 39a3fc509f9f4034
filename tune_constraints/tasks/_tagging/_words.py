"""From sentences to rows of the shared table, and from rows to batches without padding."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Batch
from tune_constraints.data import load_config, load_tokenizer
from tune_constraints.data._tokens import length_limit, pad, report_too_long, word_tokens
from tune_constraints.models import lay_out
from tune_constraints.tasks._pretrained import model_inputs


def word_ranges(sentences: Sequence[Sequence[str]], first: int = 0) -> dict[str, np.ndarray]:
    """`start` and `length`, each [n], of sentences whose words follow row `first` of the table."""
    lengths = np.array([len(words) for words in sentences], np.int64)
    return {"start": first + lengths.cumsum() - lengths, "length": lengths}


def gold_tags(tags: Sequence[Sequence[str]], index: Mapping[str, int]) -> np.ndarray:
    gold = np.full((len(tags), max(map(len, tags))), PADDING, np.int32)
    for row, names in zip(gold, tags, strict=True):
        row[: len(names)] = [index[name] for name in names]
    return gold


def tokenise_windows(
    name: str, revision: str | None, sentences: Sequence[Sequence[str]], max_length: int | None
) -> dict[str, np.ndarray]:
    """Token ids of as many windows as the sentences need, so that no word is lost.

    For each word, `word_window` is its window and `word_token` its first token there.
    """
    tokenizer = load_tokenizer(name, revision, add_prefix_space=True)
    length = length_limit(load_config(name, revision), tokenizer, max_length)
    tokens = word_tokens(tokenizer, sentences, length)
    report_too_long(sum(t.too_long for t in tokens), len(tokens), length, "read in windows")
    windows = [window for sentence in tokens for window in sentence.windows]
    return pad(windows, tokenizer.pad_token_id or 0) | {
        "word_window": np.arange(len(windows)).repeat([len(window.spans) for window in windows]),
        "word_token": np.concatenate([window.spans[:, 0] for window in windows]),
    }


def collate_words(rows: Batch, shared: Batch, recurrent: bool) -> dict[str, Tensor]:
    """A batch of B sentences as their W real words, one sentence after another.

    `cells` [W] are the words' flat indices in `mask` [B, N]. A frozen encoder gives `features`
    [W, D]. Otherwise there are a model's inputs, and the words' flat indices in them, `tokens`.
    """
    mask = torch.arange(int(rows["length"].max())) < rows["length"].unsqueeze(1)
    owners, positions = mask.nonzero(as_tuple=True)
    words = rows["start"][owners] + positions
    batch = {"mask": mask, "cells": owners * mask.shape[1] + positions}
    if "features" in shared:
        batch["features"] = shared["features"].index_select(0, words)
    else:
        windows, place = shared["word_window"][words].unique(return_inverse=True)
        batch |= model_inputs(shared, windows)
        batch["tokens"] = place * batch["input_ids"].shape[1] + shared["word_token"][words]
    if recurrent:
        batch["gaps"], batch["places"] = lay_out(rows["length"])
    if "y" in rows:
        batch["y"] = rows["y"][:, : mask.shape[1]].long()
    return batch

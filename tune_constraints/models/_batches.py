"""Batches of texts or of words from a backbone's table, and a tagger's output and loss on them.

Shapes: B sentences, N positions, W real words, C tags and K draws.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Batch, Draws, Factorised
from tune_constraints.devices._tensors import send
from tune_constraints.models._heads import lay_out

_TOKEN_ARRAYS = ("input_ids", "token_type_ids")


def text_batch(rows: Tensor, shared: Batch) -> dict[str, Tensor]:
    """Look up `rows` [B] of a backbone's table, for `Task.collate`.

    A frozen backbone gives `features` [B, D], on the device of its table. A fine-tuned one gives
    `input_ids`, `attention_mask` and, if the model takes them, `token_type_ids`, each [B, longest]
    and padded on the right.
    """
    if "features" in shared:
        table = shared["features"]
        if table.is_cuda:
            rows = send(rows, table.device)
        return {"features": table.index_select(0, rows)}
    starts, ends = shared["offsets"][rows, None], shared["offsets"][rows + 1, None]
    length = int((ends - starts).max())
    if "longest_text" in shared:
        length = min(_padded_length(length), int(shared["longest_text"]))
    places = starts + torch.arange(length)
    mask = places < ends
    places = places.where(mask, -1)  # The table's last token is padding.
    tokens = {key: shared[key][places].long() for key in _TOKEN_ARRAYS if key in shared}
    return tokens | {"attention_mask": mask.long()}


def _padded_length(length: int) -> int:
    """The next of 16, 32, 48, 64, 96, 128, 192 and so on."""
    unit = max(16, 2 ** (length - 1).bit_length() // 4)
    return -(-length // unit) * unit


def model_inputs(batch: Batch) -> dict[str, Tensor]:
    """The part of a batch that a Hugging Face model takes: `model(**model_inputs(batch))`."""
    return {key: batch[key] for key in (*_TOKEN_ARRAYS, "attention_mask") if key in batch}


class WordOutput(Factorised):
    """The `Factorised` of logits that are 0 on padding: the same values, and the same draws.

    It computes on the real words alone, since over half of a batch of sentences is padding.
    Args:
        logits: [W, C].
        mask: [B, N].
        cells: Each word's flat index in `mask`, [W].
    """

    def __init__(self, logits: Tensor, mask: Tensor, cells: Tensor) -> None:
        self._shape, self._cells = mask.shape, cells
        super().__init__(self._padded(logits, 0), mask)
        self._word_logits = logits.to(self.logits.dtype)

    @cached_property
    @torch.enable_grad()
    def _word_log_probs(self) -> Tensor:
        return self._word_logits.log_softmax(-1)

    @cached_property
    @torch.enable_grad()
    def log_probs(self) -> Tensor:
        return self._padded(self._word_log_probs, -math.log(self.logits.shape[-1]))

    @cached_property
    @torch.enable_grad()
    def probs(self) -> Tensor:
        return self._padded(self._word_log_probs.exp(), 1 / self.logits.shape[-1])

    def top1(self) -> Draws:
        return self._word_draws(self._word_logits.argmax(-1, keepdim=True))

    def sample(self, k: int, generator: torch.Generator | None = None) -> Draws:
        cumulative = self._word_log_probs.detach().exp().cumsum(-1)
        # Padding takes its random numbers too, so that a seed gives what it does in `Factorised`.
        size = self._shape.numel(), k
        uniform = torch.rand(
            size, generator=generator, device=cumulative.device, dtype=cumulative.dtype
        )
        uniform = uniform.index_select(0, self._cells) * cumulative[:, -1:]
        return self._word_draws(
            torch.searchsorted(cumulative[:, :-1].contiguous(), uniform, right=True)
        )

    def _beside(self, gold: Tensor) -> tuple[Tensor, Tensor]:
        return self._word_log_probs, gold.take(self._cells)

    def _word_draws(self, chosen: Tensor) -> Draws:
        """`chosen` is [W, K]."""

        def log_probs() -> Tensor:
            return self._padded(self._word_log_probs.gather(-1, chosen), 0).permute(2, 0, 1)

        return Draws(self._padded(chosen, PADDING).permute(2, 0, 1), log_probs)

    def _padded(self, values: Tensor, fill: float) -> Tensor:
        """From [W, X] to [B, N, X]."""
        blank = values.new_full((self._shape.numel(), values.shape[1]), fill)
        return blank.index_copy(0, self._cells, values).view(*self._shape, values.shape[1])


def word_ranges(sentences: Sequence[Sequence[str]], first: int = 0) -> dict[str, np.ndarray]:
    """A split's `start` and `length`, each [n], for sentences from word `first` of the table on."""
    lengths = np.array([len(words) for words in sentences], np.int64)
    return {"start": first + lengths.cumsum() - lengths, "length": lengths}


def gold_tags(tags: Sequence[Sequence[str | None]], index: Mapping[str, int]) -> np.ndarray:
    """A split's `y`, int32 [n, longest]: each tag's `index`, and -1 on padding and for None."""
    gold = np.full((len(tags), max(map(len, tags))), PADDING, np.int32)
    for row, names in zip(gold, tags, strict=True):
        row[: len(names)] = [PADDING if name is None else index[name] for name in names]
    return gold


def flat_tags(tags: Sequence[Sequence[str | None]], index: Mapping[str, int]) -> np.ndarray:
    """The `y` of a split that has `lengths`: `gold_tags` end to end, int32 [all words]."""
    return gold_tags([[name for names in tags for name in names]], index)[0]


def word_batch(
    rows: Batch, shared: Batch, *, recurrent: bool = False, distinct: bool = False
) -> dict[str, Tensor]:
    """A batch of B sentences as their W real words, one sentence after another.

    Args:
        rows: Some rows of `word_ranges`, and of `y` if the split has it.
        shared: The table of a backbone with `words=True`.
        recurrent: Whether to add the `gaps` and `places` that a `BiLSTM` takes.
        distinct: For rows that repeat a sentence. A frozen backbone's `features` then has each
            word once, and `words` [W] is each word's row in it. `first_layer` must read both.

    Returns:
        `mask` and `y`, [B, N]. For each word, `owners` is its sentence and `cells` its flat index
        in `mask`. A frozen backbone adds `features` [W, D]. A fine-tuned one adds the model's
        inputs, and `tokens` [W], the flat index in them of each word's first token.
    """
    starts, lengths = rows["start"].numpy(), rows["length"].numpy()
    mask = np.arange(lengths.max()) < lengths[:, None]
    owners, positions = mask.nonzero()
    words = torch.from_numpy(starts[owners] + positions)
    batch = {
        "mask": torch.from_numpy(mask),
        "owners": torch.from_numpy(owners.copy()),
        "cells": torch.from_numpy(owners * mask.shape[1] + positions),
    }
    if "features" in shared:
        if distinct:
            words, batch["words"] = words.unique(return_inverse=True)
        batch |= text_batch(words, shared)
    else:
        windows, window_of_word = shared["word_window"][words].unique(return_inverse=True)
        batch |= text_batch(windows, shared)
        batch["tokens"] = window_of_word * batch["input_ids"].shape[1] + shared["word_token"][words]
    if recurrent:
        batch["gaps"], batch["places"] = lay_out(rows["length"])
    if "y" in rows:
        batch["y"] = rows["y"][:, : mask.shape[1]].long()
    return batch


def word_output(logits: Tensor, batch: Batch) -> Factorised:
    """From the logits [W, tags] of a `word_batch` to an output [B, N, tags], for `Task.forward`."""
    return WordOutput(logits, batch["mask"], batch["cells"])


def word_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The mean cross-entropy of a `word_batch`'s logits [W, tags], for `Task.supervised_loss`."""
    gold = batch["y"].take(batch["cells"])
    return nn.functional.cross_entropy(logits.float(), gold, ignore_index=PADDING)

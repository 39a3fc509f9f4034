"""A BiLSTM with max pooling, trained from scratch on the training set's vocabulary."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch
from tune_constraints.core import LoadContext
from tune_constraints.models import BiLSTM, Prepared, Text, content_digest, lay_out
from tune_constraints.tasks._nli._encoding import Arrays, Encoding
from tune_constraints.tasks._nli._heads import make_head
from tune_constraints.tasks._nli._rules import Slots
from tune_constraints.training import Info

logger = logging.getLogger(__name__)

_UNKNOWN, _SEPARATOR, _FIRST_WORD = range(3)
_MAX_LENGTH = 512
_MAX_VOCABULARY = 50_000
_WORD = re.compile(r"\w+|\S")
_KEYS = ("words", "owners", "gaps", "places")


class Recurrent(Encoding):
    """The table holds each input's words end to end. A pair has a separator in its middle."""

    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        sentences = dict.fromkeys(part for row in train for part in _parts(texts[row]))
        counts = Counter(word for sentence in sentences for word in _words(sentence))
        # Words seen once stay out, so that the vector for unknown words is trained too.
        vocabulary = [word for word, count in counts.most_common(_MAX_VOCABULARY) if count > 1]
        identity = content_digest("lstm", vocabulary, self.options.max_length)
        return Prepared(self._table(texts, vocabulary), {"vocabulary": vocabulary}, identity)

    def table(
        self, texts: Sequence[Text], info: Info, context: LoadContext, folder: Path
    ) -> Arrays:
        return self._table(texts, info["vocabulary"])

    def model(self, info: Info) -> nn.Module:
        hidden = self.options.hidden
        return nn.ModuleDict(
            {
                "embedding": nn.Embedding(_FIRST_WORD + len(info["vocabulary"]), hidden),
                "dropout": nn.Dropout(self.options.dropout),
                "lstm": BiLSTM(hidden, hidden),
                "head": make_head(2 * hidden, self.options),
            }
        )

    def collate(self, rows: Tensor, shared: Batch) -> dict[str, Tensor]:
        alone = _look_up(rows[: self.labelled_inputs].flatten(), shared)
        every = alone if len(rows) == self.labelled_inputs else _look_up(rows.flatten(), shared)
        return {"rows": rows} | every | {f"labelled_{key}": alone[key] for key in _KEYS}

    def logits(self, model: Any, batch: Batch, slots: Slots) -> Tensor:
        alone = len(slots) == 1
        rows = batch["rows"][: self.labelled_inputs] if alone else batch["rows"]
        prefix = "labelled_" if alone else ""
        words, owners, gaps, places = (batch[prefix + key] for key in _KEYS)
        states = model.lstm(model.dropout(model.embedding(words)), gaps, places)
        pooled = states.new_zeros(rows.numel(), states.shape[1]).scatter_reduce(
            0, owners.unsqueeze(1).expand_as(states), states, "amax", include_self=False
        )
        return model.head(pooled.unflatten(0, rows.shape), slots)

    def _table(self, texts: Sequence[Text], vocabulary: Sequence[str]) -> Arrays:
        numbers = {word: number for number, word in enumerate(vocabulary, _FIRST_WORD)}
        length = self.options.max_length or _MAX_LENGTH
        sentences = {
            sentence: [numbers.get(word, _UNKNOWN) for word in _words(sentence)] or [_UNKNOWN]
            for sentence in dict.fromkeys(part for text in texts for part in _parts(text))
        }
        if too_long := sum(len(words) > length for words in sentences.values()):
            message = "%d of %d texts are over %d tokens and were truncated"
            logger.warning(message, too_long, len(sentences), length)
        words: list[int] = []
        offsets = [0]
        for text in texts:
            for index, sentence in enumerate(_parts(text)):
                if index > 0:
                    words.append(_SEPARATOR)
                words += sentences[sentence][:length]
            offsets.append(len(words))
        return {"words": np.array(words, np.int32), "offsets": np.array(offsets, np.int64)}


def _parts(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def _words(sentence: str) -> list[str]:
    return _WORD.findall(sentence.casefold())


def _look_up(rows: Tensor, table: Batch) -> dict[str, Tensor]:
    """The W words of `rows`, the index in `rows` of each, and their layout for the BiLSTM."""
    starts = table["offsets"][rows]
    lengths = table["offsets"][rows + 1] - starts
    owners = torch.repeat_interleave(lengths)
    positions = torch.arange(len(owners)) - (lengths.cumsum(0) - lengths)[owners]
    words = table["words"][starts[owners] + positions]
    return dict(zip(_KEYS, (words, owners, *lay_out(lengths)), strict=True))

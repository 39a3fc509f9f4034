"""The SRL task: one example for each predicate, on word features stored once per sentence."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch, Factorised, Output, Rule
from tune_constraints.core import LoadContext
from tune_constraints.data import (
    SRL_TAGS,
    Encoder,
    Sentence,
    Standardiser,
    content_digest,
    read_conll,
)
from tune_constraints.data._encoder import unchanged
from tune_constraints.tasks._spans import count_spans
from tune_constraints.tasks._srl._frames import Starts, collate_frames, frame_arrays
from tune_constraints.tasks._srl._head import Tagger
from tune_constraints.tasks._srl._inputs import describe_frames, read_sentences, text_rows
from tune_constraints.tasks._srl._options import SRLOptions
from tune_constraints.tasks._srl._rule import unique_roles
from tune_constraints.training import Data, Predictions, Split, Task

Info = Mapping[str, Any]


class SRL(Task):
    """Tag the words of a sentence with one predicate's core roles, ARG0 to ARG3."""

    Options = SRLOptions
    model_options = ("head", "hidden", "dropout")

    def load(self, context: LoadContext) -> Data:
        data = self.options.data
        sentences = {
            name: read_conll(
                sources,
                setting=f"task.data.{name}",
                after=data.train if name == "unlabelled" else (),
            )
            for name, sources in data
            if sources is not None
        }
        encoder = self._encoder(self.options.revision)
        features, starts = _encode(
            encoder, (s for part in sentences.values() for s in part), context
        )
        splits: dict[str, Any] = {
            name: frame_arrays(part, starts, labelled=name != "unlabelled")
            for name, part in sentences.items()
        }
        # The training sentences come first in the table.
        standardiser = Standardiser.fit(features[: splits["train"]["frame"][:, :2].sum(1).max()])
        info = {
            "width": encoder.width,
            "revision": encoder.revision,
            "encoder_identity": encoder.identity,
            "standardiser": standardiser.to_json(),
        }
        shared = {"features": standardiser.apply(features)}
        digest = content_digest(list(starts), encoder.identity)
        return Data(**splits, shared=shared, info=info, digest=digest)

    def model(self, info: Info) -> nn.Module:
        return Tagger(info["width"], self.options)

    def constraints(self, info: Info) -> Sequence[Rule]:
        return [unique_roles()]

    def outline(self) -> tuple[Sequence[Rule], Output]:
        return [unique_roles()], Factorised(torch.zeros(1, 1, len(SRL_TAGS)))

    def collate(self, rows: Batch, shared: Batch) -> Batch:
        return collate_frames(rows, shared["features"], self.options.head == "bilstm")

    def forward(self, model: nn.Module, batch: Batch) -> Output:
        logits, mask = model(batch), batch["mask"]
        padded = logits.new_zeros(mask.numel(), len(SRL_TAGS)).index_copy_(
            0, batch["cells"], logits
        )
        return Factorised(padded.unflatten(0, mask.shape), mask)

    def supervised_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(model(batch).float(), batch["y"].take(batch["cells"]))

    def loss_denominator(self, batch: Batch) -> int:
        return len(batch["cells"])

    def performance(self, predictions: Predictions) -> float:
        """Labelled span F1 in strict IOB2."""
        return count_spans(predictions.labels, predictions.gold, SRL_TAGS).f1

    def extra_metrics(self, predictions: Predictions) -> Mapping[str, float]:
        return {"token_accuracy": super().performance(predictions)}

    def collapsed(self, predictions: Predictions) -> bool:
        return count_spans(predictions.labels, predictions.gold, SRL_TAGS).collapsed

    def read_inputs(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """CoNLL-2012, or JSON Lines with `words` and `predicate`."""
        sentences = read_sentences(path)
        encoder = unchanged(self._encoder(info["revision"]), info["encoder_identity"])
        features, starts = _encode(encoder, sentences, context)
        arrays = frame_arrays(sentences, starts, labelled=False) | {"text": text_rows(sentences)}
        standardiser = Standardiser.from_json(info["standardiser"])
        return Split(arrays), {"features": standardiser.apply(features)}

    def describe(self, labels: Tensor, arrays: Batch, info: Info) -> list[dict[str, Any]]:
        return describe_frames(labels, arrays["text"])

    def _encoder(self, revision: str | None) -> Encoder:
        return Encoder(self.options.encoder, revision=revision, layer=self.options.layer)


def _encode(
    encoder: Encoder, sentences: Iterable[Sentence], context: LoadContext
) -> tuple[np.ndarray, Starts]:
    """Features [words, D] of the distinct sentences that have a frame, and where each starts."""
    distinct = list(dict.fromkeys(tuple(s.words) for s in sentences if s.frames))
    features, offsets = encoder.encode_words(distinct, context)
    return features, dict(zip(distinct, offsets[:-1].tolist(), strict=True))

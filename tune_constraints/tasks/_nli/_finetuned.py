"""Training the whole of a Hugging Face encoder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch
from tune_constraints.core import LoadContext
from tune_constraints.data import NLI_LABELS
from tune_constraints.models import (
    FineTunedBackbone,
    Prepared,
    Text,
    check_pooling,
    content_digest,
    load_config,
    model_inputs,
    text_batch,
)
from tune_constraints.tasks._nli._encoding import Arrays, Encoding
from tune_constraints.tasks._nli._heads import make_head
from tune_constraints.tasks._nli._options import NLIOptions
from tune_constraints.tasks._nli._rules import Slots
from tune_constraints.training import Info

# Encoder-decoders that give their decoder the text too. The head reads that decoder's states.
_BART_FAMILY = ("bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart")


class FineTuned(Encoding):
    """The table holds the tokens of each input."""

    auto_class: ClassVar[str]

    def __init__(self, options: NLIOptions) -> None:
        super().__init__(options)
        self._backbone = FineTunedBackbone(
            options.encoder,
            self.auto_class,
            revision=options.revision,
            max_length=options.max_length,
        )

    def table(
        self, texts: Sequence[Text], info: Info, context: LoadContext, folder: Path
    ) -> Arrays:
        return self._backbone.table(texts, folder, context)

    def collate(self, rows: Tensor, shared: Batch) -> dict[str, Tensor]:
        # (p, h) is also padded on its own, as it is often much shorter than (p, p).
        alone = text_batch(rows[: self.labelled_inputs].flatten(), shared)
        return text_batch(rows.flatten(), shared) | {f"labelled_{k}": v for k, v in alone.items()}

    def _inputs(self, batch: Batch, slots: Slots) -> dict[str, Tensor]:
        prefix = "labelled_" if len(slots) == 1 else ""
        return {key: batch[prefix + key] for key in model_inputs(batch)}

    def _prepare(self, texts: Sequence[Text], context: LoadContext, **config: Any) -> Prepared:
        prepared = self._backbone.prepare(texts, context, **config)
        identity = content_digest(prepared.identity, self.auto_class, prepared.info["max_length"])
        return replace(prepared, identity=identity)


class FineTunedCross(FineTuned):
    """The model's own sequence classifier. One that already names the labels keeps their order."""

    auto_class = "AutoModelForSequenceClassification"

    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        labels = load_config(self.options.encoder, self.options.revision).id2label
        names = [str(labels[index]).casefold() for index in sorted(labels)]
        names = names if sorted(names) == sorted(NLI_LABELS) else list(NLI_LABELS)
        numbers = {name: index for index, name in enumerate(names)}
        return self._prepare(texts, context, id2label=dict(enumerate(names)), label2id=numbers)

    def model(self, info: Info) -> nn.Module:
        return self._backbone.model(info)

    def initialise(self, model: nn.Module, shared: Batch) -> None:
        self._backbone.initialise(model, shared)

    def can_replay(self, model: nn.Module) -> bool:
        return self._backbone.can_replay(model)

    def logits(self, model: Any, batch: Batch, slots: Slots) -> Tensor:
        columns = model(**self._inputs(batch, slots)).logits.unbind(-1)
        ordered = [columns[model.config.label2id[name]] for name in NLI_LABELS]
        return torch.stack(ordered, -1).unflatten(0, (len(slots), -1))

    def export(self, model: nn.Module, info: Info, folder: Path) -> None:
        self._backbone.export(model, info, folder)


class FineTunedSiamese(FineTuned):
    """The encoder's pooled last layer, under the siamese head."""

    auto_class = "AutoModel"

    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        options = self.options
        if context.encodes:
            check_pooling(options.encoder, options.pooling, revision=options.revision)
        return self._prepare(texts, context)

    def model(self, info: Info) -> nn.Module:
        encoder = self._backbone.model(info)
        head = make_head(encoder.config.hidden_size, self.options)
        return nn.ModuleDict({"encoder": encoder, "head": head})

    def initialise(self, model: Any, shared: Batch) -> None:
        self._backbone.initialise(model.encoder, shared)

    def can_replay(self, model: Any) -> bool:
        return self._backbone.can_replay(model.encoder)

    def logits(self, model: Any, batch: Batch, slots: Slots) -> Tensor:
        inputs = self._inputs(batch, slots)
        states = _reader(model.encoder)(**inputs)[0]
        mask = inputs["attention_mask"].unsqueeze(-1)
        is_mean = self.options.pooling == "mean"
        pooled = (states * mask).sum(1) / mask.sum(1) if is_mean else states[:, 0]
        sentences = 1 + max(max(slot) for slot in slots)
        return model.head(pooled.unflatten(0, (sentences, -1)), slots)

    def export(self, model: Any, info: Info, folder: Path) -> None:
        self._backbone.export(model.encoder, info, folder)


def _reader(model: Any) -> Any:
    """The part of a model that can run on a text alone."""
    config = model.config
    if getattr(config, "is_encoder_decoder", False) and config.model_type not in _BART_FAMILY:
        return model.get_encoder()
    return model

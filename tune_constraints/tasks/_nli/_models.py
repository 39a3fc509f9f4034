"""NLI's models: a head on frozen features, a fine-tuned encoder, and a BiLSTM."""

import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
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
    BiLSTM,
    FineTunedBackbone,
    FrozenBackbone,
    Prepared,
    Text,
    check_pooling,
    content_digest,
    lay_out,
    load_config,
    model_inputs,
    text_batch,
    text_head,
)
from tune_constraints.tasks._nli._options import NLIOptions
from tune_constraints.tasks._nli._rules import Slots
from tune_constraints.training import Info

logger = logging.getLogger(__name__)


Arrays = dict[str, np.ndarray]

# At unit variance the siamese head's 4 x width inputs, and the heavy tails of u * v above all, make
# it overfit within an epoch or two. Chosen on SNLI's validation data.
_SIAMESE_SCALE = 0.25

# Encoder-decoders that give their decoder the text too. The head reads that decoder's states.
_BART_FAMILY = ("bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart")

_UNKNOWN, _SEPARATOR, _FIRST_WORD = range(3)
_MAX_LENGTH = 512
_MAX_VOCABULARY = 50_000
_WORD = re.compile(r"\w+|\S")
_KEYS = ("words", "owners", "gaps", "places")


class Encoding(ABC):
    """A way from a table of distinct inputs to logits.

    An input is a sentence under siamese pairing, and an ordered pair of them under cross pairing.
    """

    def __init__(self, options: NLIOptions) -> None:
        self.options = options
        self.labelled_inputs = 2 if options.pairing == "siamese" else 1

    @abstractmethod
    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        """Make the table. `train` lists the rows that the supervised loss reads."""

    @abstractmethod
    def table(
        self, texts: Sequence[Text], info: Info, context: LoadContext, folder: Path
    ) -> Arrays:
        """The table of new inputs, for the export in `folder`."""

    @abstractmethod
    def model(self, info: Info) -> nn.Module:
        """A new model, which `logits` runs."""

    @abstractmethod
    def collate(self, rows: Tensor, shared: Batch) -> dict[str, Tensor]:
        """Look up `rows` [inputs, B] of the table. The first `labelled_inputs` make (p, h)."""

    @abstractmethod
    def logits(self, model: nn.Module, batch: Batch, slots: Slots) -> Tensor:
        """[slots, B, 3]. A single slot is (p, h), for which only its own inputs are computed."""

    def can_replay(self, model: nn.Module) -> bool:
        """`Task.can_replay`."""
        return False

    def initialise(self, model: nn.Module, shared: Batch) -> None:  # noqa: B027 (optional)
        """Load pretrained weights."""

    def export(self, model: nn.Module, info: Info, folder: Path) -> None:  # noqa: B027 (optional)
        """Add files to an export."""


def make_head(width: int, options: NLIOptions, siamese_scale: float = 1.0) -> nn.Module:
    if options.pairing == "siamese":
        return SiameseHead(width, options.hidden, options.dropout, siamese_scale)
    return CrossHead(width, options.hidden, options.dropout)


class CrossHead(nn.Module):
    """Each input is one slot's two sentences, encoded together."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        first, *rest = text_head(width, len(NLI_LABELS), hidden=hidden, dropout=dropout)
        self.hidden, self.output = first, nn.Sequential(*rest)

    def forward(self, vectors: Tensor, slots: Slots) -> Tensor:
        return self.output(self.hidden(vectors))


class SiameseHead(nn.Module):
    """Each input is a sentence, and the slot (u, v) has the features [u, v, |u - v|, u * v].

    The first layer is applied block by block, since slots have blocks in common: mirrored slots
    share |u - v| and u * v. That halves the arithmetic. u and v are the inputs times `scale`.
    """

    def __init__(self, width: int, hidden: int, dropout: float, scale: float = 1.0) -> None:
        super().__init__()
        self._scale = scale
        whole, *rest = text_head(4 * width, len(NLI_LABELS), hidden=hidden, dropout=dropout)
        assert isinstance(whole, nn.Linear)
        self.first, self.second, self.difference, self.product = (
            nn.Parameter(block.contiguous().clone()) for block in whole.weight.detach().chunk(4, 1)
        )
        self.bias = whole.bias
        self.output = nn.Sequential(*rest)
        self._layouts: dict[tuple[Slots, torch.device], tuple[slice, slice, bool, Tensor]] = {}

    def forward(self, vectors: Tensor, slots: Slots) -> Tensor:
        if (slots, vectors.device) not in self._layouts:
            self._layouts[slots, vectors.device] = _block_layout(slots, vectors.device)
        firsts, seconds, reflexive, sums = self._layouts[slots, vectors.device]
        vectors = vectors * self._scale
        # Each unordered pair of sentences, once: (0, 1), and for triples (1, 2) and (2, 0).
        u, v = vectors.split(1) if len(vectors) == 2 else (vectors, vectors.roll(-1, 0))
        products = torch.cat([u * v, vectors[:2].square()]) if reflexive else u * v
        blocks = torch.cat(
            [
                nn.functional.linear(vectors[firsts], self.first),
                nn.functional.linear(vectors[seconds], self.second),
                nn.functional.linear((u - v).abs(), self.difference),
                nn.functional.linear(products, self.product, self.bias),
            ]
        )
        return self.output((sums @ blocks.flatten(1)).unflatten(1, blocks.shape[1:]))


def _block_layout(slots: Slots, device: torch.device) -> tuple[slice, slice, bool, Tensor]:
    """Which sentences come first and second, and which blocks each slot sums: [slots, blocks]."""
    firsts, seconds = (range(min(side), max(side) + 1) for side in zip(*slots, strict=True))
    pairs = [{0, 1}, {1, 2}, {2, 0}] if 2 in seconds else [{0, 1}]
    reflexive = any(i == j for i, j in slots)
    products = [*pairs, {0}, {1}] if reflexive else pairs
    sums = [
        [i == sentence for sentence in firsts]
        + [j == sentence for sentence in seconds]
        + [{i, j} == pair for pair in pairs + products]
        for i, j in slots
    ]
    return (
        slice(firsts.start, firsts.stop),
        slice(seconds.start, seconds.stop),
        reflexive,
        torch.tensor(sums, dtype=torch.float32).to(device),
    )


class Frozen(Encoding):
    """The table holds the features of each input."""

    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        return self._backbone().prepare(texts, context, train=train)

    def table(
        self, texts: Sequence[Text], info: Info, context: LoadContext, folder: Path
    ) -> Arrays:
        return self._backbone().table(texts, info, context)

    def model(self, info: Info) -> nn.Module:
        return make_head(info["width"], self.options, _SIAMESE_SCALE)

    def collate(self, rows: Tensor, shared: Batch) -> dict[str, Tensor]:
        return {"x": text_batch(rows.flatten(), shared)["features"].view(*rows.shape, -1)}

    def logits(self, model: nn.Module, batch: Batch, slots: Slots) -> Tensor:
        return model(batch["x"][: self.labelled_inputs] if len(slots) == 1 else batch["x"], slots)

    def can_replay(self, model: nn.Module) -> bool:
        return True

    def _backbone(self) -> FrozenBackbone:
        options = self.options
        return FrozenBackbone(
            options.encoder,
            revision=options.revision,
            layer=options.layer,
            pooling=options.pooling,
            max_length=options.max_length,
        )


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
        states = _text_encoder(model.encoder)(**inputs)[0]
        mask = inputs["attention_mask"].unsqueeze(-1)
        is_mean = self.options.pooling == "mean"
        pooled = (states * mask).sum(1) / mask.sum(1) if is_mean else states[:, 0]
        sentences = 1 + max(max(slot) for slot in slots)
        return model.head(pooled.unflatten(0, (sentences, -1)), slots)

    def export(self, model: Any, info: Info, folder: Path) -> None:
        self._backbone.export(model.encoder, info, folder)


def _text_encoder(model: Any) -> Any:
    """The part of a model that can run on a text alone."""
    config = model.config
    if getattr(config, "is_encoder_decoder", False) and config.model_type not in _BART_FAMILY:
        return model.get_encoder()
    return model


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

"""The tagging task: one position for each word."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Batch, Output, Scheme
from tune_constraints.core import LoadContext
from tune_constraints.data import input_source, read_sentences, read_tagged
from tune_constraints.models import (
    SpanCounts,
    WordHead,
    are_bio,
    content_digest,
    count_spans,
    describe_tags,
    flat_tags,
    model_inputs,
    tally_spans,
    word_batch,
    word_loss,
    word_output,
    word_ranges,
)
from tune_constraints.tasks._no_code._labels import known_labels
from tune_constraints.tasks._no_code._rules import check_early
from tune_constraints.tasks._no_code._task import NoCodeTask
from tune_constraints.tasks._tagging._options import TaggingOptions
from tune_constraints.tasks._tagging._reading import read_examples
from tune_constraints.training import Data, Info, Predictions, Split

# A tagger has collapsed if it predicts under this share of the gold's tags that continue a span.
_FEWEST_INSIDE_TAGS = 0.1
_INSIDE = ("I-", "M-", "E-", "L-")


class Tagging(NoCodeTask):
    """Give each word of a sentence one tag.

    `info` has `scheme` if the tags mark spans in any but IOB2, and `raw_text` if the training words
    were split from raw text. Without `scheme`, `bio` is IOB2's rule whatever the tags, as it
    was for the first release's exports.
    """

    Options = TaggingOptions
    options: TaggingOptions
    model_options = ("head", "hidden", "dropout")
    gpu_tables = ("features",)
    auto_class = "AutoModelForTokenClassification"
    reads_words = True

    def load(self, context: LoadContext) -> Data:
        examples = read_examples(self.options, self._trained_head)
        words, tags, labels = examples.words, examples.tags, examples.labels
        scheme = examples.scheme
        info: dict[str, Any] = {"kind": "tagging", "labels": labels.names, "hierarchies": {}}
        if examples.raw_text:
            info["raw_text"] = True
        scored = {} if scheme in (None, "iob2") else {"scheme": scheme}
        lengths = (len(sentence) for part in words.values() for sentence in part)
        check_early(self.constraints(info | scored), lengths, len(labels.names))
        splits, rows = {}, 0
        for name, own in words.items():
            gold: dict[str, Any] = (
                {"y": flat_tags(tags[name], labels.index)} if name in tags else {}
            )
            splits[name] = _split(own, rows, **gold)
            rows += sum(map(len, own))
        data = self._data(splits, words, sum(map(len, words["train"])), info, context)
        # The scheme follows from the data, and so is no part of its digest unless it is overridden.
        data.info |= scored
        if examples.scheme_is_overridden:
            data.digest = content_digest(data.digest, scheme)
        return data

    def collate(self, rows: Batch, shared: Batch, *, training: bool = False) -> Batch:
        return word_batch(rows, shared, recurrent=self.options.head == "bilstm")

    def forward(self, model: nn.Module, batch: Batch) -> Output:
        return word_output(self._word_logits(model, batch), batch)

    def supervised_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return word_loss(self._word_logits(model, batch), batch)

    def loss_denominator(self, batch: Batch) -> Tensor:
        return (batch["y"] != PADDING).sum()

    def performance(self, predictions: Predictions) -> float:
        """Strict labelled span F1 if the tags mark spans, else accuracy."""
        spans = _spans(predictions)
        return super().performance(predictions) if spans is None else spans.f1

    def extra_metrics(self, predictions: Predictions) -> Mapping[str, float]:
        return {"token_accuracy": super().performance(predictions)}

    def tally_items(self, predictions: Predictions) -> Tensor | None:
        tags, scheme = predictions.info["labels"], _scheme(predictions.info)
        return tally_spans(predictions.labels, predictions.gold, tags, scheme) if scheme else None

    def collapsed(self, predictions: Predictions) -> bool:
        """With spans: too few of them, or too few long ones, without which `bio` never applies."""
        spans = _spans(predictions)
        if spans is None:
            return super().collapsed(predictions)
        inside = torch.tensor([tag.startswith(_INSIDE) for tag in predictions.info["labels"]])
        predicted, gold = (int(inside[labels].sum()) for labels in predictions.paired())
        return spans.collapsed or predicted < _FEWEST_INSIDE_TAGS * gold

    def read_inputs(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """A plain file with a sentence on each line, a table or a CoNLL file."""
        source = input_source(path, context, self.options.input_columns(["words", "sentence_id"]))
        sentences = read_sentences(
            [source], setting="input", tags=info["labels"], raw_text=info.get("raw_text", False)
        )
        split = _split(sentences, text=sentences)
        return split, self._table(sentences, info, context, folder)

    def read_labelled(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """A table or a CoNLL file like those of the sweep."""
        read = read_tagged([self._labelled_source(path, context)], setting="input")
        assert read.tags is not None
        gold = flat_tags(read.tags, known_labels(info["labels"], read.tags, path).index)
        split = _split(read.words, y=gold)
        return split, self._table(read.words, info, context, folder)

    def describe(self, labels: Tensor, arrays: Batch, info: Info) -> list[dict[str, Any]]:
        sentences: Any = arrays["text"]
        return describe_tags(labels, sentences, info["labels"], _scheme(info))

    def _word_logits(self, model: nn.Module, batch: Batch) -> Tensor:
        """[W, tags] for the real words. A fine-tuned model tags each word's first token."""
        if self.options.model is None:
            return model(batch)
        logits = model(**model_inputs(batch)).logits
        return logits.flatten(0, 1).index_select(0, batch["tokens"])

    def _head(self, width: int, labels: int) -> nn.Module:
        options = self.options
        return WordHead(
            width,
            labels,
            hidden=options.hidden,
            dropout=options.dropout,
            recurrent=options.head == "bilstm",
        )


def _split(sentences: Sequence[Sequence[str]], first: int = 0, **more: Any) -> Split:
    ranges = word_ranges(sentences, first)
    return Split(ranges | more, lengths=ranges["length"])


def _scheme(info: Info) -> Scheme | None:
    return info.get("scheme", "iob2" if are_bio(info["labels"]) else None)


def _spans(predictions: Predictions) -> SpanCounts | None:
    tags, scheme = predictions.info["labels"], _scheme(predictions.info)
    if scheme is None:
        return None
    parts = predictions.parts()
    return SpanCounts.total(count_spans(part.labels, part.gold, tags, scheme) for part in parts)

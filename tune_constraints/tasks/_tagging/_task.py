"""The tagging task: one position for each word."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import field_validator
from torch import Tensor, nn

from tune_constraints.constraints import Batch, Output
from tune_constraints.core import InputError, LoadContext
from tune_constraints.data import Source, read_sentences, read_tagged
from tune_constraints.models import (
    SpanCounts,
    WordHead,
    are_bio,
    count_spans,
    describe_tags,
    gold_tags,
    model_inputs,
    pack_json,
    tally_spans,
    unpack_json,
    word_batch,
    word_loss,
    word_output,
    word_ranges,
)
from tune_constraints.tasks._no_code._labels import choose_labels, known_labels
from tune_constraints.tasks._no_code._options import NoCodeOptions, RuleEntry
from tune_constraints.tasks._no_code._rules import check_early
from tune_constraints.tasks._no_code._task import NoCodeTask
from tune_constraints.training import Data, Info, Predictions, Split

# A tagger has collapsed if it predicts under this share of the gold's number of I tags.
_FEWEST_INSIDE_TAGS = 0.1


class TaggingOptions(NoCodeOptions):
    """docs/no-code.md describes each option."""

    head: Literal["mlp", "bilstm"] = "mlp"

    @field_validator("rules")
    @classmethod
    def _no_hierarchy(cls, rules: list[RuleEntry]) -> list[RuleEntry]:
        if any(entry.hierarchy for entry in rules):
            raise ValueError("a hierarchy applies only to the task `classification`")
        return rules


class Tagging(NoCodeTask):
    """Give each word of a sentence one tag."""

    Options = TaggingOptions
    options: TaggingOptions
    model_options = ("head", "hidden", "dropout")
    gpu_tables = ("features",)
    auto_class = "AutoModelForTokenClassification"
    reads_words = True

    def load(self, context: LoadContext) -> Data:
        sources = self.options.sources(["tags"])
        words, tags = {}, {}
        for name, part in sources.items():
            if name == "unlabelled":
                words[name] = read_sentences(
                    part, setting="task.data.unlabelled", after=sources["train"]
                )
            else:
                read = read_tagged(part, setting=f"task.data.{name}")
                words[name], tags[name] = read.words, read.tags or []
        found = {name: {tag for row in rows for tag in row} for name, rows in tags.items()}
        labels = choose_labels(self.options, self._trained_head, found)
        if len(labels.names) < 2:
            raise InputError(f"task.data: there are too few tags to choose from: {labels.names}")
        info = {"kind": "tagging", "labels": labels.names, "hierarchies": {}}
        lengths = (len(sentence) for part in words.values() for sentence in part)
        check_early(self.constraints(info), lengths, len(labels.names))
        splits, rows = {}, 0
        for name, own in words.items():
            splits[name] = word_ranges(own, rows)
            if name in tags:
                splits[name]["y"] = gold_tags(tags[name], labels.index)
            rows += sum(map(len, own))
        return self._data(splits, words, sum(map(len, words["train"])), info, context)

    def collate(self, rows: Batch, shared: Batch) -> Batch:
        return word_batch(rows, shared, recurrent=self.options.head == "bilstm")

    def forward(self, model: nn.Module, batch: Batch) -> Output:
        return word_output(self._word_logits(model, batch), batch)

    def supervised_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return word_loss(self._word_logits(model, batch), batch)

    def loss_denominator(self, batch: Batch) -> int:
        return len(batch["cells"])

    def performance(self, predictions: Predictions) -> float:
        """Labelled span F1 in strict IOB2 for BIO tags, else accuracy."""
        spans = _spans(predictions)
        return super().performance(predictions) if spans is None else spans.f1

    def extra_metrics(self, predictions: Predictions) -> Mapping[str, float]:
        return {"token_accuracy": super().performance(predictions)}

    def tally_items(self, predictions: Predictions) -> Tensor | None:
        tags = predictions.info["labels"]
        return tally_spans(predictions.labels, predictions.gold, tags) if are_bio(tags) else None

    def collapsed(self, predictions: Predictions) -> bool:
        """With BIO tags: too few spans, or too few I tags, without which `bio` never applies."""
        spans = _spans(predictions)
        if spans is None:
            return super().collapsed(predictions)
        inside = torch.tensor([tag.startswith("I-") for tag in predictions.info["labels"]])
        predicted, gold = (int(inside[labels].sum()) for labels in predictions.paired())
        return spans.collapsed or predicted < _FEWEST_INSIDE_TAGS * gold

    def read_inputs(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """A plain file with a sentence on each line, a table or a CoNLL file."""
        source = Source.parse({"path": str(path)})
        try:
            sentences = read_sentences([source], setting="input")
        except InputError:
            # The words may be in a column that the sweep file had to name.
            column = self.options.sources(())["train"][0].columns.get("words")
            if column is None:
                raise
            named = source.model_copy(update={"columns": {"words": column}})
            sentences = read_sentences([named], setting="input")
        split = Split(word_ranges(sentences) | {"text": pack_json(sentences)})
        return split, self._table(sentences, info, context, folder)

    def read_labelled(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """A table or a CoNLL file like those of the sweep."""
        read = read_tagged([self._labelled_source(path)], setting="input")
        assert read.tags is not None
        gold = gold_tags(read.tags, known_labels(info["labels"], read.tags, path).index)
        split = Split(word_ranges(read.words) | {"y": gold})
        return split, self._table(read.words, info, context, folder)

    def describe(self, labels: Tensor, arrays: Batch, info: Info) -> list[dict[str, Any]]:
        return describe_tags(labels, unpack_json(arrays["text"]), info["labels"])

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


def _spans(predictions: Predictions) -> SpanCounts | None:
    tags = predictions.info["labels"]
    return count_spans(predictions.labels, predictions.gold, tags) if are_bio(tags) else None

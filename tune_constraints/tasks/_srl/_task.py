"""The SRL task: one example for each predicate, in which no core role begins twice."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tune_constraints.constraints import (
    EACH,
    PADDING,
    AtMostOne,
    Batch,
    Factorised,
    Is,
    Output,
    Rule,
    UniqueLabels,
)
from tune_constraints.core import LoadContext
from tune_constraints.data import (
    SRL_TAGS,
    Accepted,
    Frame,
    Sentence,
    Source,
    as_integer,
    as_list,
    decide_format,
    input_source,
    keep_apart,
    read_conll,
    read_records,
)
from tune_constraints.data._like import source_like_held_out
from tune_constraints.models import (
    FrozenBackbone,
    SpanCounts,
    content_digest,
    count_spans,
    describe_tags,
    tally_spans,
    word_loss,
    word_output,
)
from tune_constraints.tasks._srl._frames import (
    collate_frames,
    frame_split,
    frames_of,
    table_starts,
)
from tune_constraints.tasks._srl._head import Tagger
from tune_constraints.tasks._srl._options import SRLOptions
from tune_constraints.training import Data, Info, OutputNames, Predictions, Split, Task

_BEGINS = [label for label, tag in enumerate(SRL_TAGS) if tag.startswith("B-")]

_FIELDS = {"words": ("words", "tokens"), "predicate": ("predicate",)}
_ACCEPTED = Accepted(conll=True, inputs=_FIELDS["words"], labels=_FIELDS["predicate"])


def unique_roles() -> Rule:
    """For each role X and position i, B_X(i) implies not B_X(j) for every other j."""
    formula = AtMostOne(Is(_BEGINS, at=EACH))
    return Rule("unique_roles", formula, degree=_degree, solver=UniqueLabels(_BEGINS))


def _degree(batch: Batch, labels: Tensor) -> Tensor:
    """The number of B tags of repeated roles, over the length: [K, B, N] to [K, B]."""
    zeros = labels.new_zeros(*labels.shape[:-1], 1 + len(SRL_TAGS))
    counts = zeros.scatter_add(-1, labels - PADDING, labels.new_ones(()).expand_as(labels))
    padding, *of_tag = counts.unbind(-1)
    begins = torch.stack([of_tag[label] for label in _BEGINS])
    return (begins * (begins > 1)).sum(0) / (labels.shape[-1] - padding)


def read_frames(source: Source) -> list[Sentence]:
    """CoNLL-2012, or a table with `words` and the position or positions of the `predicate`."""
    if decide_format(source, _ACCEPTED, setting="input").format in ("conll", "conllu"):
        return read_conll([source], setting="input")
    records = read_records([source], _FIELDS, setting="input")
    sentences = []
    for at, cell in enumerate(records.values["words"]):
        words = as_list(cell) or (cell.split() if isinstance(cell, str) else cell)
        if not isinstance(words, list) or {type(word) for word in words} != {str}:
            raise records.error(at, f"`words` must be a list of words, found {cell!r:.80}")
        given = records.values["predicate"][at]
        numbers = [as_integer(item) for item in as_list(given) or [given]]
        predicate = [
            number for number in numbers if number is not None and 0 <= number < len(words)
        ]
        if len(predicate) < len(numbers):
            raise records.error(
                at,
                f"`predicate` must be a word's position, from 0 to {len(words) - 1}, or a list of "
                f"them, found {given!r:.80}",
            )
        sentences.append(Sentence(words, [Frame(tuple(sorted(set(predicate))), [])]))
    return sentences


class SRL(Task):
    """Tag the words of a sentence with one predicate's core roles, ARG0 to ARG3."""

    Options = SRLOptions
    options: SRLOptions
    model_options = ("head", "hidden", "dropout")
    dropout_options = ("dropout",)
    gpu_tables = ("features",)

    def load(self, context: LoadContext) -> Data:
        sentences = {
            name: read_conll(sources, setting=f"task.data.{name}")
            for name, sources in keep_apart(dict(self.options.data)).items()
        }
        starts = table_starts(sentence for part in sentences.values() for sentence in part)
        splits: dict[str, Any] = {
            name: frame_split(part, starts, labelled=name != "unlabelled")
            for name, part in sentences.items()
        }
        # The training sentences come first in the table.
        train_rows = sum(map(len, table_starts(sentences["train"])))
        prepared = self._backbone().prepare(list(starts), context, train=slice(train_rows))
        digest = content_digest(list(starts), prepared.identity)
        shown: dict[str, list[list[str]]] = {
            name: [_marked(words, frame) for words, frame in frames_of(part)]
            for name, part in sentences.items()
        }
        info = prepared.info
        return Data(**splits, shared=prepared.shared, info=info, digest=digest, texts=shown)

    def model(self, info: Info) -> nn.Module:
        options = self.options
        return Tagger(
            info["width"],
            len(SRL_TAGS),
            hidden=options.hidden,
            dropout=options.dropout,
            recurrent=options.head == "bilstm",
        )

    def constraints(self, info: Info) -> Sequence[Rule]:
        return [unique_roles()]

    def outline(self) -> tuple[Sequence[Rule], Output]:
        return [unique_roles()], Factorised(torch.zeros(1, 1, len(SRL_TAGS)))

    def collate(self, rows: Batch, shared: Batch, *, training: bool = False) -> Batch:
        return collate_frames(rows, shared, self.options.head == "bilstm", training)

    def forward(self, model: nn.Module, batch: Batch) -> Output:
        return word_output(model(batch), batch)

    def supervised_loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return word_loss(model(batch), batch)

    def loss_denominator(self, batch: Batch) -> int:
        return len(batch["cells"])

    def performance(self, predictions: Predictions) -> float:
        """Labelled span F1 in strict IOB2."""
        return _spans(predictions).f1

    def extra_metrics(self, predictions: Predictions) -> Mapping[str, float]:
        return {"token_accuracy": super().performance(predictions)}

    def tally_items(self, predictions: Predictions) -> Tensor:
        return tally_spans(predictions.labels, predictions.gold, SRL_TAGS)

    def name_outputs(self, info: Info) -> OutputNames:
        return OutputNames(labels=SRL_TAGS, single=False)

    def collapsed(self, predictions: Predictions) -> bool:
        return _spans(predictions).collapsed

    def read_inputs(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """CoNLL-2012, or a table with `words` and `predicate`."""
        sentences = read_frames(input_source(path, context))
        starts = table_starts(sentences)
        shown = [{"words": w, "predicate": [*f.predicate]} for w, f in frames_of(sentences)]
        split = frame_split(sentences, starts, labelled=False, text=shown)
        return split, self._backbone().table(list(starts), info, context)

    def read_labelled(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """CoNLL-2012."""
        source = source_like_held_out(path, keep_apart(dict(self.options.data)), context)
        sentences = read_conll([source], setting="input")
        starts = table_starts(sentences)
        split = frame_split(sentences, starts, labelled=True)
        return split, self._backbone().table(list(starts), info, context)

    def describe(self, labels: Tensor, arrays: Batch, info: Info) -> list[dict[str, Any]]:
        frames: Any = arrays["text"]
        tagged = describe_tags(labels, [frame["words"] for frame in frames], SRL_TAGS)
        return [frame | tags for frame, tags in zip(frames, tagged, strict=True)]

    def _backbone(self) -> FrozenBackbone:
        options = self.options
        return FrozenBackbone(
            options.encoder, revision=options.revision, layer=options.layer, words=True
        )


def _spans(predictions: Predictions) -> SpanCounts:
    parts = predictions.parts()
    return SpanCounts.total(count_spans(part.labels, part.gold, SRL_TAGS) for part in parts)


def _marked(words: Sequence[str], frame: Frame) -> list[str]:
    """The sentence with its predicate in brackets."""
    return [f"[{word}]" if at in frame.predicate else word for at, word in enumerate(words)]

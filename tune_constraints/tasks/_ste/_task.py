"""STE: a generated string transduction with an autoregressive model (Song and Lee 2024).

The source is (az|bz)*, with az -> za and bz -> bbb. The constraint, a program, is that the target
has three times as many b as the source.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Batch, Constraint, Output, Program
from tune_constraints.core import LoadContext, Settings
from tune_constraints.data import input_source
from tune_constraints.tasks._ste._model import (
    DistinctTranslations,
    Seq2Seq,
    Translations,
    is_readable,
)
from tune_constraints.tasks._ste._strings import (
    ALPHABET,
    END,
    LONGEST_SHORT,
    B,
    encode,
    generate,
    read_sources,
    read_translations,
    spell,
)
from tune_constraints.training import (
    Data,
    Info,
    OutputNames,
    Predictions,
    Split,
    Task,
    count_labelled,
)


class STE(Task):
    """Translate generated strings, keeping the count of b."""

    class Options(Settings):
        train_size: int = Field(6000, ge=1, le=10_000_000)
        eval_size: int = Field(1000, ge=1, le=10_000_000)
        unlabelled_size: int = Field(0, ge=0, le=10_000_000)
        data_seed: int = Field(0, ge=0)
        hidden: int = Field(32, ge=1)

    options: Options
    model_options = ("hidden",)

    def load(self, context: LoadContext) -> Data:
        options = self.options
        sizes = {"train": options.train_size, "unlabelled": options.unlabelled_size}
        sizes |= {"validation": options.eval_size, "test": options.eval_size}
        sources = {
            name: generate(name, size, options.data_seed) for name, size in sizes.items() if size
        }
        splits = {name: encode(strings, name != "unlabelled") for name, strings in sources.items()}
        train, validation, test = (splits[name] for name in ("train", "validation", "test"))
        return Data(train, validation, test, unlabelled=splits.get("unlabelled"), texts=sources)

    def model(self, info: Info) -> nn.Module:
        return Seq2Seq(self.options.hidden)

    def constraints(self, info: Info) -> Sequence[Constraint]:
        return [Program("three b for each b", count_mismatch, group="count")]

    def forward(self, model: Any, batch: Batch) -> Output:
        kind = DistinctTranslations if is_readable(model.out.weight) else Translations
        return kind(model, batch["x"])

    def loss(self, output: Any, batch: Batch) -> Tensor:
        gold = batch["y"]
        return -output.log_probs(gold.unsqueeze(0)).sum() / (gold != PADDING).sum()

    def loss_denominator(self, batch: Batch) -> Tensor:
        return count_labelled(batch)

    def can_replay(self, model: nn.Module) -> bool:
        return True

    def collapsed(self, predictions: Predictions) -> bool:
        """Never: the count applies to every output, so no model can obey it by avoiding it."""
        return False

    def extra_metrics(self, predictions: Predictions) -> Mapping[str, float | None]:
        """Both metrics on the long strings alone, since training sees all the short ones."""
        long = (predictions.arrays["x"] != PADDING).sum(1) > 2 * LONGEST_SHORT
        if not long.any():
            return {"long_performance": None, "long_violation": None}
        gold = predictions.gold[long]
        right = predictions.labels[long, : gold.shape[1]] == gold
        return {
            "long_performance": float(right[gold != PADDING].double().mean()),
            "long_violation": float(predictions.violated[long].double().mean()),
        }

    def join_splits(self, train: Split, validation: Split) -> Split:
        width = max(split.arrays["x"].shape[1] for split in (train, validation))

        def widened(split: Split) -> Split:
            sources = split.arrays["x"]
            on_the_left = [(0, 0), (width - sources.shape[1], 0)]
            return Split(
                split.arrays | {"x": np.pad(sources, on_the_left, constant_values=PADDING)}
            )

        return super().join_splits(widened(train), widened(validation))

    def read_inputs(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        return Split(encode(read_sources(input_source(path, context)), labelled=False)), {}

    def read_labelled(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        sources, targets = read_translations(input_source(path, context))
        return Split(encode(sources, labelled=True, translations=targets)), {}

    def name_outputs(self, info: Info) -> OutputNames:
        return OutputNames(labels=[*ALPHABET, "end"], decode=spell)

    def describe(self, labels: Tensor, arrays: Batch, info: Info) -> list[dict[str, Any]]:
        pairs = zip(arrays["x"].tolist(), labels.tolist(), strict=True)
        return [{"source": spell(source), "target": spell(target)} for source, target in pairs]


def count_mismatch(batch: Batch, labels: Tensor) -> Tensor:
    """(3 x_b - y_b)^2 / (len x + len y), [K, B]. The end mark is not part of y."""
    source = batch["x"]
    length = (source != PADDING).sum(-1) + ((labels != PADDING) & (labels != END)).sum(-1)
    return (3 * (source == B).sum(-1) - (labels == B).sum(-1)) ** 2 / length

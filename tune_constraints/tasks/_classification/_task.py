"""The classification task: one position, or with several labels one 2-way position for each."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch, Factorised, Output, parents_of
from tune_constraints.core import InputError, LoadContext
from tune_constraints.data import input_source
from tune_constraints.models import model_inputs, pack_json, text_batch, text_head, unpack_json
from tune_constraints.tasks._classification._metrics import (
    ON_REQUEST,
    has_collapsed,
    macro_f1,
    micro_f1,
)
from tune_constraints.tasks._classification._options import ClassificationOptions
from tune_constraints.tasks._classification._reading import (
    INPUT_FIELDS,
    read_examples,
    read_labelled,
    read_texts,
    require_alike,
)
from tune_constraints.tasks._no_code._labels import Labels, choose_labels, fixed_names, known_labels
from tune_constraints.tasks._no_code._rules import (
    Parents,
    check_early,
    edges_among,
    read_hierarchies,
    warn_of_number_aliases,
)
from tune_constraints.tasks._no_code._task import NoCodeTask
from tune_constraints.training import Data, Info, Predictions, Split

_SHOWN = 200
"""The characters of an input that its prediction repeats."""


class Classification(NoCodeTask):
    """Give each text, or pair of texts, one label or a set of them."""

    Options = ClassificationOptions
    options: ClassificationOptions
    model_options = ("hidden", "dropout")
    gpu_tables = ("features",)
    metric_scales = {"auc": (0, 1), "average_precision": (0, 1), "mcc": (-1, 1)}
    auto_class = "AutoModelForSequenceClassification"

    def load(self, context: LoadContext) -> Data:
        options, head = self.options, self._trained_head
        hierarchies = read_hierarchies(options.rules)
        fixed = fixed_names(options, head)
        known = [*(fixed or ()), *(name for parents in hierarchies.values() for name in parents)]
        texts, names, multi_label = read_examples(options, head, known)
        if options.add_ancestors:
            allowed = None if fixed is None else set(fixed)
            names = _with_ancestors(names, list(hierarchies.values()), allowed)
        found = {split: {name for row in rows for name in row} for split, rows in names.items()}
        found["train"].update(options.label_columns or ())
        labels = choose_labels(options, head, found)
        if len(labels.names) < (1 if multi_label else 2):
            raise InputError(f"task.data: there are too few labels to choose from: {labels.names}")
        info = {
            "kind": "multi_label" if multi_label else "single_label",
            "labels": labels.names,
            "pairs": isinstance(texts["train"][0], tuple),
            "hierarchies": {
                str(at): edges_among(parents, labels, f"task.rules.{at}.hierarchy")
                for at, parents in hierarchies.items()
            },
        }
        positions, classes = (len(labels.names), 2) if multi_label else (1, len(labels.names))
        warn_of_number_aliases(options.rules, labels.names)
        check_early(self.constraints(info), [positions], classes)
        splits, rows = {}, 0
        for split, part in texts.items():
            splits[split] = {"row": rows + np.arange(len(part))}
            if split in names:
                splits[split]["y"] = _gold(names[split], labels, multi_label)
            rows += len(part)
        return self._data(splits, texts, len(texts["train"]), info, context)

    def model(self, info: Info) -> nn.Module:
        return _Classifier(super().model(info), info["kind"] == "multi_label")

    def initialise(self, model: nn.Module, shared: Batch) -> None:
        super().initialise(model.get_submodule("network"), shared)

    def collate(self, rows: Batch, shared: Batch, *, training: bool = False) -> Batch:
        return {**rows, **text_batch(rows["row"], shared)}

    def forward(self, model: nn.Module, batch: Batch) -> Output:
        return Factorised(model(batch))

    def loss_denominator(self, batch: Batch) -> int:
        return batch["y"].numel()

    def performance(self, predictions: Predictions) -> float:
        """Micro-F1 with several labels, else accuracy."""
        if predictions.info["kind"] == "multi_label":
            return micro_f1(predictions.labels, predictions.gold)
        return super().performance(predictions)

    def extra_metrics(self, predictions: Predictions) -> Mapping[str, float]:
        metrics = self._usual_metrics(predictions)
        if self.objective_metric in ON_REQUEST:
            metrics[self.objective_metric] = ON_REQUEST[self.objective_metric](predictions)
        return metrics

    def _usual_metrics(self, predictions: Predictions) -> dict[str, float]:
        predicted, gold = predictions.labels, predictions.gold
        if predictions.info["kind"] == "multi_label":
            exact = int((predicted == gold).all(-1).sum()) / len(gold)
            return {"macro_f1": macro_f1(predicted, gold), "exact_match": exact}
        every = torch.arange(len(predictions.info["labels"]))
        return {"macro_f1": macro_f1(predicted == every, gold == every)}

    def collapsed(self, predictions: Predictions) -> bool:
        if predictions.info["kind"] == "multi_label":
            return has_collapsed(predictions.labels, predictions.gold)
        return super().collapsed(predictions)

    def export(self, model: nn.Module, info: Info, folder: Path) -> None:
        super().export(model.get_submodule("network"), info, folder)

    def read_inputs(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """A table with the training data's text column, or a file with a text on each line."""
        source = input_source(path, context, self.options.input_columns(INPUT_FIELDS))
        texts = read_texts(self.options, [source], "input")
        require_alike(texts, info["pairs"], "input")
        shown = pack_json([(text if isinstance(text, str) else text[0])[:_SHOWN] for text in texts])
        split = Split({"row": np.arange(len(texts)), "text": shown})
        return split, self._table(texts, info, context, folder)

    def read_labelled(
        self, path: Path, info: Info, context: LoadContext, folder: Path
    ) -> tuple[Split, Mapping[str, Any]]:
        """A table like those of the sweep."""
        multi_label, source = info["kind"] == "multi_label", self._labelled_source(path, context)
        texts, names = read_labelled(self.options, source, info["labels"], multi_label)
        require_alike(texts, info["pairs"], "input")
        labels = known_labels(info["labels"], names, path)
        if self.options.add_ancestors:
            spelled = [[labels.names[labels.index[name]] for name in row] for row in names]
            hierarchies = [parents_of(edges) for edges in info["hierarchies"].values()]
            names = _with_ancestors({"input": spelled}, hierarchies, None)["input"]
        split = Split({"row": np.arange(len(texts)), "y": _gold(names, labels, multi_label)})
        return split, self._table(texts, info, context, folder)

    def describe(self, labels: Tensor, arrays: Batch, info: Info) -> list[dict[str, Any]]:
        names, rows = info["labels"], zip(unpack_json(arrays["text"]), labels.numpy(), strict=True)
        if info["kind"] == "single_label":
            return [{"text": text, "label": names[row[0]]} for text, row in rows]
        return [
            {"text": text, "labels": [names[at] for at in row.nonzero()[0]]} for text, row in rows
        ]

    def _head(self, width: int, labels: int) -> nn.Module:
        return text_head(width, labels, hidden=self.options.hidden, dropout=self.options.dropout)


class _Classifier(nn.Module):
    """Logits [B, labels], or [B, labels, 2] whose softmax is the sigmoid of the network's."""

    def __init__(self, network: nn.Module, multi_label: bool) -> None:
        super().__init__()
        self.network, self.multi_label = network, multi_label

    def forward(self, batch: Batch) -> Tensor:
        if "features" in batch:
            logits = self.network(batch["features"])
        else:
            logits = self.network(**model_inputs(batch)).logits
        return nn.functional.pad(logits.unsqueeze(-1), (1, 0)) if self.multi_label else logits


def _with_ancestors(
    names: dict[str, list[list[str]]], hierarchies: list[Parents], allowed: Collection[str] | None
) -> dict[str, list[list[str]]]:
    """Add to each example the ancestors of its labels, or those that are `allowed`."""

    def completed(row: Iterable[str]) -> list[str]:
        above, waiting = set[str](), list(row)
        while waiting:
            name = waiting.pop()
            new = {parent for parents in hierarchies for parent in parents.get(name, ())} - above
            above |= new
            waiting += new
        return [*row, *(name for name in above if allowed is None or name in allowed)]

    return {split: list(map(completed, rows)) for split, rows in names.items()}


def _gold(names: list[list[str]], labels: Labels, multi_label: bool) -> np.ndarray:
    if not multi_label:
        return np.array([[labels.index[name]] for (name,) in names], np.int64)
    gold = np.zeros((len(names), len(labels.names)), np.int8)
    for row, applying in zip(gold, names, strict=True):
        row[[labels.index[name] for name in applying]] = 1
    return gold

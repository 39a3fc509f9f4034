"""Warnings about data that trains without an error, and gives figures that mislead."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch

from tune_constraints.training._data import Data
from tune_constraints.training._gold import gold_labels
from tune_constraints.training._head_names import HeadNames
from tune_constraints.training._output_names import OutputNames
from tune_constraints.training._overlap import Overlap
from tune_constraints.training._task import Task
from tune_constraints.training.splits._packed import PackedRows
from tune_constraints.training.splits._split import has_gold, stored_arrays

logger = logging.getLogger(__name__)

HELD_OUT = ("validation", "test")
LABELLED = ("train", *HELD_OUT)

_KEPT_APART = (
    ("validation", "train"),
    ("test", "train"),
    ("test", "validation"),
    ("validation", "unlabelled"),
    ("test", "unlabelled"),
    ("unlabelled_validation", "unlabelled"),
    ("unlabelled_test", "unlabelled"),
    ("unlabelled_test", "unlabelled_validation"),
)
_MOST_SHOWN = 10
_COUNTED_AT_ONCE = 4096

LabelCounts = dict[str, dict[str, int]]
"""For each label, how often the gold of each labelled split has it."""


def check_data(task: Task, data: Data, notes: bool = False) -> None:
    """Warn of examples that splits share, and of labels that look like mistakes.

    With `notes`, also count the shared examples that are to be expected.
    """
    counts = count_labels(task.name_outputs(data.info), data)
    _warn_of_repeats(task, data, notes)
    if has_gold(data.splits["train"]):
        _warn_of_unseen_labels(counts)
    _warn_of_alike_labels(counts)


def count_labels(names: OutputNames, data: Data) -> LabelCounts:
    """The named labels in order, then any others. Empty if the gold is text or real numbers."""
    nothing = np.zeros((0, 1), np.int64)
    splits = {name: data.splits[name] for name in LABELLED if name in data.splits}
    gold = {name: stored_arrays(split).get("y", nothing) for name, split in splits.items()}
    if names.decode is not None or any(own.dtype.kind == "f" for own in gold.values()):
        return {}
    found = {split: _count(names, own) for split, own in gold.items()}
    declared = (names.positions if names.multi_label else names.labels) or ()
    others = set[str]().union(*found.values()).difference(declared)
    labels = [*declared, *sorted(others, key=lambda name: (len(name), name))]
    return {label: {split: own[label] for split, own in found.items()} for label in labels}


def _count(names: OutputNames, gold: np.ndarray | PackedRows) -> Counter[str]:
    counts = Counter[str]()
    for part in _parts(names, gold):
        counts.update(names.count(gold_labels(torch.from_numpy(part.astype(np.int64)))))
    return counts


def _parts(names: OutputNames, gold: np.ndarray | PackedRows) -> Iterator[np.ndarray]:
    if isinstance(gold, PackedRows) and isinstance(names, HeadNames):
        return gold.blocks()  # A label's column tells its head, so the rows are kept.
    values = gold.values_of(slice(None)) if isinstance(gold, PackedRows) else gold
    return (values[at : at + _COUNTED_AT_ONCE] for at in range(0, len(values), _COUNTED_AT_ONCE))


def _warn_of_repeats(task: Task, data: Data, notes: bool) -> None:
    overlap = Overlap(task, data)
    for split, other in _KEPT_APART:
        if not {split, other} <= data.splits.keys():
            continue
        repeats = np.flatnonzero(overlap.shared(split, other))
        if not len(repeats):
            continue
        found = (
            f"{len(repeats)} of {len(data.splits[split])} {split} examples also occur in the "
            f"{'training' if other == 'train' else other} data"
        )
        are_all = len(repeats) == len(data.splits[split])
        if are_all or not (overlap.repeats_itself(split) and overlap.repeats_itself(other)):
            message = "%s (the first is example %d), which may flatter the figures"
            logger.warning(message, found, repeats[0] + 1)
        elif notes:
            logger.info("%s, as inputs repeat within each split too", found)


def _warn_of_unseen_labels(counts: LabelCounts) -> None:
    unseen = {label: own for label, own in counts.items() if not own["train"]}
    for split in HELD_OUT:
        if found := {label: own[split] for label, own in unseen.items() if own.get(split)}:
            commonest = sorted(found, key=lambda label: -found[label])
            logger.warning(
                "The %s data has labels that the training data lacks, so training cannot teach "
                "them: %s",
                split,
                _listed([f"{label!r:.60} ({found[label]})" for label in commonest]),
            )


def _warn_of_alike_labels(labels: Mapping[str, object]) -> None:
    alike: dict[str, list[str]] = {}
    for label in labels:
        alike.setdefault(_as_seen(label).casefold(), []).append(label)
    if groups := [group for group in alike.values() if len(group) > 1]:
        logger.warning(
            "Some labels differ only in case, spacing or Unicode form, and each counts as its own: "
            "%s. If they are one label, merge them with `label_map`",
            _listed([" and ".join(_told_apart(group)) for group in groups]),
        )


def _as_seen(label: str) -> str:
    """A label without the differences that do not show on a screen."""
    visible = (c for c in unicodedata.normalize("NFKC", label) if unicodedata.category(c) != "Cf")
    return " ".join("".join(visible).split())


def _told_apart(labels: Sequence[str]) -> Iterable[str]:
    look_the_same = len(set(map(_as_seen, labels))) < len(labels)
    return map(ascii if look_the_same else repr, labels)


def _listed(items: Sequence[str]) -> str:
    shown, more = ", ".join(items[:_MOST_SHOWN]), len(items) - _MOST_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown

"""A label for the whole sentence, and the tags that may go with it.

The output and the gold then have the label in column 0, and the words' tags after it.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING, Batch, Factorised, Joint
from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown
from tune_constraints.data import Source, read_records
from tune_constraints.models import SpanCounts, flat_tags, word_ranges
from tune_constraints.tasks._no_code._options import RuleEntry
from tune_constraints.tasks._no_code._rules import folded
from tune_constraints.training import Predictions

logger = logging.getLogger(__name__)


Allowed = dict[str, list[str]]

_FIELDS = {"label": ("label", "intent"), "tag": ("tag", "slot")}
_PREFIXES = ("B-", "I-", "M-", "E-", "S-", "L-", "U-")
_MOST_SHOWN = 8


def read_allowed(
    entries: Sequence[RuleEntry], labels: Sequence[str], tags: Sequence[str]
) -> dict[str, Allowed]:
    """For each `allowed` entry, under its number, the tags of each label that it lists."""
    by_entry = {}
    for at, entry in enumerate(entries):
        setting = f"task.rules.{at}.allowed"
        if isinstance(entry.allowed, dict):
            by_entry[str(at)] = _matched(entry.allowed, labels, tags, setting)
        elif entry.allowed is not None:
            by_entry[str(at)] = _matched(_read(entry.allowed, setting), labels, tags, setting)
    return by_entry


def _read(sources: Sequence[Source], setting: str) -> Allowed:
    records = read_records(sources, _FIELDS, setting=setting)
    listed: Allowed = {}
    pairs = zip(records.texts("label"), records.texts("tag"), strict=True)
    for row, (label, tag) in enumerate(pairs):
        label_tags = listed.setdefault(records.label(row, "label", label), [])
        label_tags.append(records.label(row, "tag", tag))
    return listed


def _matched(
    listed: Mapping[str, Sequence[str]], labels: Sequence[str], tags: Sequence[str], setting: str
) -> Allowed:
    """A name stands for that tag, and for every tag of a span of that type. O is always allowed."""
    meanings = {tag: {tag} for tag in tags}
    for tag in tags:
        if tag.startswith(_PREFIXES):
            meanings.setdefault(tag[2:], set()).add(tag)
    label_of = _spellings("label", listed, labels, setting)
    tag_of = _spellings(
        "tag", (name for spelled in listed.values() for name in spelled), meanings, setting
    )
    allowed: dict[str, set[str]] = {}
    for name, label in label_of.items():
        label_tags = allowed.setdefault(label, {"O"})
        label_tags.update(
            *(meanings[tag_of[tag_name]] for tag_name in listed[name] if tag_name in tag_of)
        )
    if not allowed:
        raise InputError(f"{setting}: expected some labels with their tags, found none")
    if free := [label for label in labels if label not in allowed]:
        message = "%s: does not list the labels %s, so any tag may go with them. List O for none"
        logger.warning(message, setting, free[:_MOST_SHOWN])
    return {label: [tag for tag in tags if tag in allowed[label]] for label in sorted(allowed)}


def _spellings(
    kind: str, names: Iterable[str], known: Collection[str], setting: str
) -> dict[str, str]:
    """Which of `known` each name is: itself, or the only one that differs in case or Unicode form.

    The rest are passed over with a warning, since a small sample may well lack some.
    """
    alike: dict[str, list[str]] = {}
    for name in known:
        alike.setdefault(folded(name), []).append(name)
    matches, lacking = {}, []
    for name in dict.fromkeys(names):
        candidates = [name] if name in known else alike.get(folded(name), [])
        if len(candidates) == 1:
            matches[name] = candidates[0]
        else:
            lacking.append(name)
    if lacking:
        first = unknown(kind, lacking[0], known, brief=True)
        if not matches:
            raise InputError(f"{setting}: the data has none of its {kind}s: {first}")
        message = "%s: %d of its %ss are not in the data, and are passed over: %s"
        logger.warning(message, setting, len(lacking), kind, first)
    return matches


def names(splits: Iterable[Sequence[str | None]]) -> list[str]:
    """The labels that any split has, sorted."""
    distinct = sorted({label for labels in splits for label in labels if label is not None})
    if len(distinct) < 2:
        raise InputError(f"task.data: the sentences have too few labels to choose from: {distinct}")
    return distinct


def gold(
    tags: np.ndarray,
    sentences: Sequence[Sequence[str]],
    labels: Sequence[str | None],
    index: Mapping[str, int],
) -> np.ndarray:
    """`flat_tags` of the sentences, with each one's label before its tags."""
    return np.insert(tags, word_ranges(sentences)["start"], flat_tags([labels], index))


def output(model: Any, words: Factorised) -> Joint:
    """Each word scores the tags and then the labels. The sentence's scores are its words' mean."""
    heads, mask = model.output_heads, words.mask
    assert mask is not None
    tags, labels = words.logits.tensor_split([len(heads["tags"].labels)], -1)
    means = labels.sum(1) / mask.sum(1, keepdim=True)  # `word_output` pads with zeros.
    return heads.output(label=means, tags=Factorised(tags, mask))


def weights(batch: Batch) -> Tensor:
    """Each position's weight in the loss, [B, 1 + N]: a label counts as all its words together."""
    mask = batch["mask"]
    return torch.cat([mask.sum(1, keepdim=True), mask], 1) * (batch["y"] != PADDING)


def loss(output: Joint, batch: Batch) -> Tensor:
    """The weighted mean of the cross-entropies."""
    log_probs, position_weights = output.log_probs.flatten(0, 1), weights(batch).flatten()
    gold = batch["y"].flatten()
    losses = nn.functional.nll_loss(log_probs, gold, ignore_index=PADDING, reduction="none")
    return (position_weights * losses).sum() / position_weights.sum().clamp_min(1)


def tallies(predictions: Predictions) -> Tensor:
    """What each sentence's label adds to `tally_spans`, as one more span: [n, 2]."""
    predicted, wanted = predictions.labels[:, 0], predictions.gold[:, 0]
    return 2 * torch.stack([predicted == wanted, wanted != PADDING], 1)


def counts(predictions: Predictions) -> SpanCounts:
    """The labels, counted as spans."""
    totals = torch.cat([tallies(part) for part in predictions.parts()]).sum(0) // 2
    correct, known = totals.tolist()
    return SpanCounts(known, known, correct)


def metrics(predictions: Predictions) -> dict[str, float | None]:
    """The shares of the words, of the labels and of the whole sentences that are right."""
    words, labels, sentences = [], [], []
    for part in predictions.parts():
        known = part.gold != PADDING
        right = part.labels[:, : part.gold.shape[1]] == part.gold
        words.append(right[:, 1:][known[:, 1:]])
        labels.append(right[:, 0][known[:, 0]])
        sentences.append((right | ~known).all(1))
    return {
        "token_accuracy": _share(words),
        "label_accuracy": _share(labels),
        "sentence_accuracy": _share(sentences),
    }


def _share(parts: list[Tensor]) -> float | None:
    flags = torch.cat(parts)
    return int(flags.sum()) / len(flags) if len(flags) else None

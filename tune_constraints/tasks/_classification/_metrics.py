"""Measures of classification. `predicted` and `gold` are [n, labels], with 1 where one applies."""

import math
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from tune_constraints.training import Predictions


def micro_f1(predicted: Tensor, gold: Tensor) -> float:
    return 2 * int((predicted & gold).sum()) / max(1, int(predicted.sum() + gold.sum()))


def macro_f1(predicted: Tensor, gold: Tensor) -> float:
    """The mean F1 of the labels that are predicted or in the gold; NaN if there are none."""
    return float((2 * (predicted & gold).sum(0) / (predicted.sum(0) + gold.sum(0))).nanmean())


def has_collapsed(predicted: Tensor, gold: Tensor) -> bool:
    """Whether the model says yes, or no, under 10% as often as the gold, or drops a main label.

    A main label has at least 10% of the gold's yeses, and is dropped if it gets under 1% of the
    model's.
    """
    ours, theirs = predicted.sum(0), gold.sum(0)
    yes, gold_yes, total = int(ours.sum()), int(theirs.sum()), gold.numel()
    dropped = (theirs > 0) & (theirs >= 0.1 * gold_yes) & (ours < 0.01 * yes)
    return yes < 0.1 * gold_yes or total - yes < 0.1 * (total - gold_yes) or bool(dropped.any())


def auc(predictions: Predictions) -> float:
    from sklearn.metrics import roc_auc_score

    return _mean_over_labels(roc_auc_score, predictions)


def average_precision(predictions: Predictions) -> float:
    from sklearn.metrics import average_precision_score

    return _mean_over_labels(average_precision_score, predictions)


def mcc(predictions: Predictions) -> float:
    """Matthews' correlation; with several labels, over all the yes-or-no decisions."""
    from sklearn.metrics import matthews_corrcoef

    predicted, gold = predictions.paired()
    return matthews_corrcoef(gold.numpy(), predicted.numpy())


ON_REQUEST = {measure.__name__: measure for measure in (auc, average_precision, mcc)}
"""They are slow with many labels, so each is measured only where `objective.metric` names it."""


def _mean_over_labels(measure: Callable[..., float], predictions: Predictions) -> float:
    """Each label against the rest, where the gold has both. Of just two, the second is positive."""
    if predictions.info["kind"] == "multi_label":
        scores, gold = predictions.probabilities[..., 1], predictions.gold == 1
    else:
        scores = predictions.probabilities[:, 0]
        gold = predictions.gold == torch.arange(scores.shape[1])
        if scores.shape[1] == 2:
            scores, gold = scores[:, 1:], gold[:, 1:]
    columns = zip(gold.T.numpy(), scores.T.numpy(), strict=True)
    found = [measure(applies, score) for applies, score in columns if 0 < applies.mean() < 1]
    return fmean(found) if found else math.nan

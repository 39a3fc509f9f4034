"""A record of each item: its output, its score and the constraints that it breaks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypedDict

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Constraint, Group, Rule
from tune_constraints.core._items import Failure, SplitOutputs, TrialOutputs, is_same_figure
from tune_constraints.training._evaluation import Evaluated
from tune_constraints.training._output_names import OutputNames
from tune_constraints.training._predictions import Predictions, gold_labels
from tune_constraints.training._task import Task

_ROWS_AT_ONCE = 256


class Failed(TypedDict):
    rule: str
    group: str
    read: dict[str, str]


def failed_rules(
    predictions: Predictions, groups: Sequence[Group], names: OutputNames
) -> dict[int, list[Failed]]:
    """For each row that violates something, the constraints that it breaks.

    Each is a dict with its name as `rule`, its `group`, and under `read` the predicted label at
    each position that decided it. What a `Program` reads is not known.
    """
    failures: dict[int, list[Failed]] = {}
    start = 0
    for part in predictions.parts():
        failures |= {start + row: failed for row, failed in _failed_in(part, groups, names).items()}
        start += len(part.labels)
    return failures


def _failed_in(
    predictions: Predictions, groups: Sequence[Group], names: OutputNames
) -> dict[int, list[Failed]]:
    failures: dict[int, list[Failed]] = defaultdict(list)
    for group in groups:
        violated = predictions.violated_groups.get(group.name)
        if violated is None or not violated.any():
            continue
        for rows in violated.nonzero()[:, 0].split(_ROWS_AT_ONCE):
            for place, constraint in enumerate(group.constraints):
                program_violated = predictions.violated_programs.get((group.name, place))
                candidates = rows if program_violated is None else rows[program_violated[rows]]
                for row, read in _violating_rows(constraint, predictions, candidates, names):
                    failures[row].append(
                        {"rule": constraint.name, "group": group.name, "read": read}
                    )
    return dict(sorted(failures.items()))


def _violating_rows(
    constraint: Constraint, predictions: Predictions, rows: Tensor, names: OutputNames
) -> Iterator[tuple[int, dict[str, str]]]:
    """Those of `rows` that break a rule, with what it read; for a program, all of them."""
    if not isinstance(constraint, Rule):
        yield from ((row, {}) for row in rows.tolist())
        return
    labels = predictions.labels[rows]
    inputs = {name: predictions.rule_inputs[name][rows] for name in constraint.inputs}
    violated, positions = constraint.diagnose(labels, inputs)
    read: dict[int, dict[str, str]] = {row: {} for row in rows[violated].tolist()}
    places, at = positions.nonzero(as_tuple=True)
    columns = rows[places].tolist(), at.tolist(), labels[places, at].tolist()
    for row, position, label in zip(*columns, strict=True):
        read[row][str(names.position(position))] = str(names.label_at(position, label))
    yield from read.items()


def trial_outputs(
    task: Task, groups: Sequence[Group], evaluated: Mapping[str, Evaluated]
) -> TrialOutputs:
    """The record of each item of the `evaluated` splits."""
    names = task.name_outputs(next(iter(evaluated.values())).labelled.info)
    tallies = _matching_tallies(task, evaluated)
    return TrialOutputs(
        splits={
            split: _split_outputs(task, evaluation, groups, names, tallies.get(split))
            for split, evaluation in evaluated.items()
        }
    )


def _split_outputs(
    task: Task,
    evaluated: Evaluated,
    groups: Sequence[Group],
    names: OutputNames,
    tallies: Tensor | None,
) -> SplitOutputs:
    labelled, unlabelled = evaluated.labelled, evaluated.unlabelled
    predicted, gold, right = [], [], list[bool | None]()
    predicted_counts, gold_counts = Counter[str](), Counter[str]()
    for part in labelled.parts():
        part_gold = gold_labels(part.gold)
        width = part_gold.shape[1]
        predicted += names.show(part.labels, width)
        gold += names.show(part_gold, width)
        correct = task.correct_items(part)
        right += _right_if_known(part) if correct is None else correct.tolist()
        counted = part.labels if names.counts_words else _where_labelled(part)
        predicted_counts.update(names.count(counted))
        gold_counts.update(names.count(part_gold))
    failures = failed_rules(labelled, groups, names)
    first, last = 0 if labelled.violated_groups else len(gold), len(gold)
    if unlabelled is not None:
        for part in unlabelled.parts():
            predicted += names.show(part.labels, width)
        unlabelled_failures = failed_rules(unlabelled, groups, names)
        failures |= {len(gold) + row: failed for row, failed in unlabelled_failures.items()}
        if unlabelled.violated_groups:
            last = len(predicted)
    return SplitOutputs(
        predicted=predicted,
        gold=gold,
        right=right,
        tallies=None if tallies is None else tallies.tolist(),
        judged=(first, last),
        failures={
            row: [Failure(**failure) for failure in failed] for row, failed in failures.items()
        },
        predicted_counts=dict(predicted_counts),
        gold_counts=dict(gold_counts),
        counts_words=names.counts_words,
    )


def _where_labelled(predictions: Predictions) -> Tensor:
    """The predicted labels in the shape of the gold, with padding wherever that has it."""
    gold = gold_labels(predictions.gold)
    return torch.where(gold == PADDING, PADDING, predictions.labels[:, : gold.shape[1]])


def _is_right(predictions: Predictions) -> Tensor:
    return (_where_labelled(predictions) == gold_labels(predictions.gold)).all(1)


def _right_if_known(predictions: Predictions) -> list[bool | None]:
    known = (gold_labels(predictions.gold) != PADDING).any(1).tolist()
    pairs = zip(_is_right(predictions).tolist(), known, strict=True)
    return [is_right if is_known else None for is_right, is_known in pairs]


def _accuracy(predictions: Predictions) -> Tensor:
    known = gold_labels(predictions.gold) != PADDING
    right = known & (_where_labelled(predictions) == predictions.gold)
    return torch.stack([right.sum(1), known.sum(1)], 1)


def _micro_f1(predictions: Predictions) -> Tensor:
    """Label 0 is the negative one."""
    predicted, gold = _where_labelled(predictions), gold_labels(predictions.gold)
    true_positives = ((predicted == gold) & (gold > 0)).sum(1)
    return torch.stack([2 * true_positives, (predicted > 0).sum(1) + (gold > 0).sum(1)], 1)


def _exact_match(predictions: Predictions) -> Tensor:
    right = _is_right(predictions).long()
    return torch.stack([right, torch.ones_like(right)], 1)


def _matching_tallies(task: Task, evaluated: Mapping[str, Evaluated]) -> dict[str, Tensor]:
    """Each item's counts, by the first method that gives the performance of every split, if any."""
    for tally in (task.tally_items, _accuracy, _micro_f1, _exact_match):
        tallies = {
            split: _tallies(tally, evaluation.labelled) for split, evaluation in evaluated.items()
        }
        matching = {
            split: counts
            for split, counts in tallies.items()
            if counts is not None
            and is_same_figure(_ratio(counts), evaluated[split].metrics["performance"])
        }
        if len(matching) == len(evaluated):
            return matching
    return {}


def _tallies(
    tally: Callable[[Predictions], Tensor | None], predictions: Predictions
) -> Tensor | None:
    by_part = [counts for part in predictions.parts() if (counts := tally(part)) is not None]
    return torch.cat(by_part) if by_part else None


def _ratio(counts: Tensor) -> float:
    earned, possible = counts.double().sum(0).tolist()
    return earned / possible if possible else 0.0

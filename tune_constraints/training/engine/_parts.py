"""From a step's rows to the parts in which its batch goes through the model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from tune_constraints.algorithms import Algorithm
from tune_constraints.constraints import Batch, Group
from tune_constraints.training._batches import Batches
from tune_constraints.training._data import Split
from tune_constraints.training.splits._split import has_gold

DataSource = Literal["labelled", "unlabelled"]
SPLIT_OF: dict[DataSource, str] = {"labelled": "train", "unlabelled": "unlabelled"}

Trained = Mapping[DataSource, frozenset[str]]
"""For each data source, the names of the groups that are trained on it."""

StepRows = tuple[Tensor, Tensor | None]
"""A step's labelled rows, and any unlabelled ones."""


class Part(NamedTuple):
    """Some of a step's examples.

    Attributes:
        share, unlabelled_share: Its share of the step's examples from each source.
        loss_share: Its weight in the supervised loss; None for a batch that is taken whole.
    """

    labelled: Batch
    share: float
    loss_share: Tensor | None
    unlabelled: Batch | None
    unlabelled_share: float


def trained_names(
    algorithm: Algorithm | None, groups: Sequence[Group], splits: Mapping[str, Split]
) -> Trained:
    trained = dict.fromkeys(SPLIT_OF, frozenset[str]())
    for source, name in SPLIT_OF.items():
        if algorithm and name in splits:
            found = algorithm.trained_groups(
                groups, weighted_as(source, splits), splits[name].groups
            )
            trained[source] = frozenset(group.name for group in found)
    return trained


def weighted_as(source: DataSource, splits: Mapping[str, Split]) -> DataSource:
    """Unlabelled examples keep their group weights where they stand in for the training split."""
    return source if has_gold(splits["train"]) else "unlabelled"


def parts_of_step(
    batches: Mapping[str, Batches],
    step: StepRows,
    count: int,
    loss_shares: Callable[[Sequence[Batch], Sequence[int]], Sequence[Tensor]],
) -> list[Part]:
    """The step's batch in `count` parts, or more if some rows are far longer than the rest."""
    rows, unlabelled = step[0], step[0][:0] if step[1] is None else step[1]
    pairs = [(rows, unlabelled)]
    if count > 1:
        count = min(count, len(rows))
        pairs = list(zip(rows.tensor_split(count), unlabelled.tensor_split(count), strict=True))
    pairs = [piece for pair in pairs for piece in _split_by_length(batches, *pair)]
    labelled = [batches["train"][part] for part, _ in pairs]
    shares: Sequence[Tensor | None] = [None] * len(pairs)
    if len(pairs) > 1 and has_gold(batches["train"].split):
        shares = loss_shares(labelled, [len(part) for part, _ in pairs])
    return [
        Part(
            batch,
            len(part) / len(rows),
            share,
            batches["unlabelled"][others] if len(others) else None,
            len(others) / max(1, len(unlabelled)),
        )
        for (part, others), batch, share in zip(pairs, labelled, shares, strict=True)
    ]


def _split_by_length(
    batches: Mapping[str, Batches], rows: Tensor, unlabelled: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """A part, or two if a few of its rows are so long that the rest would be mostly padding."""
    by_length = batches["train"].long_apart(rows)
    others = batches["unlabelled"].long_apart(unlabelled) if len(unlabelled) else None
    if (by_length is None and others is None) or len(rows) == 1:
        return [(rows, unlabelled)]
    pieces = by_length or rows.tensor_split(2), others or (unlabelled, unlabelled[:0])
    return list(zip(*pieces, strict=True))

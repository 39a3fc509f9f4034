"""The two ways of writing that a position has no gold label."""

from torch import Tensor

from tune_constraints.constraints import PADDING

IGNORE_INDEX = -100
"""How torch's losses and Hugging Face's data sets mark such a position. Ours is `PADDING`."""


def gold_labels(y: Tensor) -> Tensor:
    """`y`, [n] or [n, N], as integers [n, N] with `PADDING` for either mark.

    A task's own methods get `y` as the task wrote it, since they may look for -100 themselves.
    """
    gold = (y if y.dim() == 2 else y.reshape(len(y), -1)).long()
    return gold.masked_fill(gold == IGNORE_INDEX, PADDING)

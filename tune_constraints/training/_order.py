"""Which training rows each step of an epoch takes."""

from collections.abc import Callable, Sequence
from functools import cache

from torch import Tensor


def steps_of_epoch(
    one_pass: Callable[[int], Sequence[Tensor]], epoch: int, steps: int | None
) -> Sequence[Tensor]:
    """The rows of each step of `epoch`, counted from 0.

    Args:
        one_pass: Gives the batches of the numbered pass over the data.
        steps: The steps in an epoch, or None for a whole pass. Each epoch goes on in the pass
            where the one before it stopped.
    """
    if steps is None:
        return one_pass(epoch)
    batches_of = cache(one_pass)
    length = len(batches_of(0))
    places = (divmod(step, length) for step in range(epoch * steps, (epoch + 1) * steps))
    return [batches_of(number)[index] for number, index in places]

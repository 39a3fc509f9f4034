"""Random streams that depend only on a trial's seed and its epoch.

A checkpoint at the end of an epoch therefore fixes every generator without storing one, and can
continue on another kind of device.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def stream(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    """A new generator whose numbers follow from `key` alone."""
    return torch.Generator(device).manual_seed(_derive(key))


def reseed(generator: torch.Generator, *key: object) -> None:
    """Make a generator what `stream(*key)` gives. A CUDA graph holds on to its generators."""
    generator.manual_seed(_derive(key))


def seed_globals(*key: object) -> None:
    """Seed the generators that a model uses implicitly: for its initial weights and dropout."""
    seed = _derive(key)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


class GlobalGenerators:
    """The present state of the generators of `random`, NumPy and torch."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = torch.get_rng_state()
        self._gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else None

    def have_moved(self) -> bool:
        """Whether any of them has been drawn from since."""
        now = GlobalGenerators()
        torch_states = zip(
            [self._cpu, *(self._gpus or ())], [now._cpu, *(now._gpus or ())], strict=False
        )
        return (
            self._python != now._python
            or not all(map(np.array_equal, self._numpy, now._numpy))
            or not all(torch.equal(old, new) for old, new in torch_states)
        )

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        if self._gpus is not None:
            torch.cuda.set_rng_state_all(self._gpus)
        else:
            # Reading their state would have started CUDA. They had drawn nothing, so they go back
            # to the seed that `torch.manual_seed` gives every device.
            torch.cuda.manual_seed_all(torch.initial_seed())


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Leave the caller's global generators as they were, whatever is seeded or drawn inside."""
    before = GlobalGenerators()
    try:
        yield
    finally:
        before.restore()


def _derive(key: tuple[object, ...]) -> int:
    """A seed of 56 bits, which fits torch's signed 64."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7], "big")

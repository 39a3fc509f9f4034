"""Corrections to what a pretrained model is given, which models trained before them must not get.

Tasks reach these through public functions that know of no sweep or export, so the choice is held
in the context. The names are those in the table of corrections.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

WORD_SPACES = "word-spaces"
PADDING_TOKEN = "padding-token"
NEW_HEAD = "new-head"

_allowed: ContextVar[Collection[str] | None] = ContextVar("allowed corrections", default=None)
_used: ContextVar[set[str] | None] = ContextVar("used corrections", default=None)


def use_correction(name: str) -> bool:
    """Whether to apply a correction. Ask only where it makes a difference, as that is recorded."""
    allowed, used = _allowed.get(), _used.get()
    if allowed is not None and name not in allowed:
        return False
    if used is not None:
        used.add(name)
    return True


@contextmanager
def only_corrections(names: Collection[str]) -> Iterator[None]:
    """Read inputs as a trial that had just these corrections did."""
    token = _allowed.set(names)
    try:
        yield
    finally:
        _allowed.reset(token)


@contextmanager
def recording_corrections() -> Iterator[set[str]]:
    """Yield a set that collects the names of the corrections that make a difference."""
    used: set[str] = set()
    token = _used.set(used)
    try:
        yield used
    finally:
        _used.reset(token)

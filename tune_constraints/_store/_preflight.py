"""Trying, before any trial, everything that a sweep will ask of its storage."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from tune_constraints._store._checkpoints import CheckpointStore

# pyarrow reads S3's refusal into a buffer of the file's size, and loses it if that is too small.
_CONTENT = bytes(4096)


def check_storage(store: CheckpointStore) -> None:
    """Write a file, read it, list it and delete it.

    Raises:
        OSError: With the step that failed, as in "cannot list s3://...: ...".
    """
    name = f"{uuid.uuid4().hex}.mark"
    with _step("write to", store):
        store.write(name, _CONTENT)
    try:
        with _step("read from", store):
            if store.read(name) != _CONTENT:
                raise OSError("a file that was just written is missing or has changed")
        # Without the right to list, S3 also answers 403 for a checkpoint that is merely absent.
        with _step("list", store):
            if name not in store.names():
                raise OSError("a file that was just written is not listed")
    except BaseException:
        store.discard(name)
        raise
    with _step("delete from", store):
        store.delete(name)


@contextmanager
def _step(verb: str, store: CheckpointStore) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise OSError(f"cannot {verb} {store.location}: {error}") from error

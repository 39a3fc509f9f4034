"""Writing a local file or folder so that it is either whole or absent."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a free path beside `path`, at which the block creates a file or a folder.

    It replaces `path` if the block succeeds, and is deleted if not. A folder can replace only an
    empty folder. A killed process leaves `NAME.RANDOM.partial`, which a sweep's cleanup looks for.
    """
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        elif partial.exists():
            partial.unlink()
        raise


def write_atomically(path: Path, content: bytes, check: Callable[[], None] | None = None) -> None:
    """Write a file, and flush it to the disk before it appears.

    `check` is called when all is written, and raises to keep the file from appearing.
    """
    with atomic_path(path) as partial:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if check is not None:
            check()

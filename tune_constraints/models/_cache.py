"""The feature cache: immutable shards that are written atomically and checked when read."""

import hashlib
import json
import logging
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tune_constraints._files import (
    PRIVATE_FILE,
    atomic_path,
    cache_folder,
    make_private_folder,
    write_atomically,
)

logger = logging.getLogger(__name__)


class Shard(NamedTuple):
    """The features of N texts.

    Attributes:
        keys: Each text's `text_key`, as bytes [N].
        counts: How many rows of `features` each text has, int64 [N].
        too_long: Whether each text was over the length limit, bool [N].
        features: float32 [sum of counts, D].
    """

    keys: np.ndarray
    counts: np.ndarray
    too_long: np.ndarray
    features: np.ndarray


def text_key(text: Any) -> bytes:
    """Identify a text, a pair or a list of words, without storing it."""
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()[:32].encode()


def read_shards(folder: Path, needed: Container[bytes], width: int) -> Iterator[Shard]:
    """Yield the shards that hold any `needed` key, and remove those that are damaged."""
    for path in sorted(folder.glob("*.npz")):
        try:
            # The archive's checksums are verified as each array is read.
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                if not any(key in needed for key in arrays["keys"].tolist()):
                    continue
                shard = Shard(*(arrays[name] for name in Shard._fields))
            if not len(shard.keys) == len(shard.counts) == len(shard.too_long):
                raise ValueError("its arrays differ in length")
            if shard.features.shape != (shard.counts.sum(), width):
                raise ValueError("its features have the wrong shape")
        except (FileNotFoundError, PermissionError):
            continue
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces as errors of many types.
            logger.warning(
                "The cached features in %s are damaged (%s); encoding again", path, error
            )
            with suppress(OSError):
                path.unlink()
        else:
            yield shard


def write_shard(folder: Path, shard: Shard) -> None:
    """Store a shard under a name that depends on its texts, so that racing writers agree."""
    name = hashlib.sha256(shard.keys.tobytes()).hexdigest()[:32]
    make_private_folder(folder)
    with atomic_path(folder / f"{name}.npz", tidy=False) as partial:
        partial.touch(PRIVATE_FILE)
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **shard._asdict())


def remembered(name: str, compute: Callable[[], list[int]], count: int) -> list[int]:
    """The `count` integers stored under `name`, computing and storing them if need be."""
    path = cache_folder() / "models" / f"{name}.json"
    with suppress(OSError, ValueError, TypeError):
        if len(stored := [int(number) for number in json.loads(path.read_bytes())]) == count:
            return stored
    numbers = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(numbers).encode())
    return numbers

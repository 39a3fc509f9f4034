"""`LoadContext`: what the caller provides to a task while it loads its data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def _silent(description: str, done: int, total: int) -> None:
    pass


def _ignore(rows: Sequence[int]) -> None:
    pass


@dataclass(frozen=True)
class LoadContext:
    """Where heavy work runs, and where its progress is reported.

    Attributes:
        map: Like the built-in `map`, for a picklable function and a list of shards. On a cluster
            it runs them on the nodes that have GPUs.
        progress: Called with a description, the units done and their total.
        input_format: For `Task.read_inputs`: the file's format, if `--input-format` gave it.
        found_inputs: For the readers of an `input_source`: called with the index in the table of
            each input's first row, so that `--id` can match them.
        encodes: False under `check`, which builds no model. Encoders and backbones then return
            placeholders at once, and `Task.load` may skip heavy work of its own.
        skips_empty: For the readers of an `input_source`: whether a row with no input is skipped.
            It is refused where predictions are matched to rows by their order alone.
    """

    map: MapFunction = map
    progress: Callable[[str, int, int], None] = _silent
    input_format: str | None = None
    found_inputs: Callable[[Sequence[int]], None] = _ignore
    encodes: bool = True
    skips_empty: bool = True

"""The `ablate` block: which keys it may have, and the combinations of their values."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tune_constraints.core import InputError, SweepError

MAX_CONDITIONS = 200
"""The driver keeps two files open for each condition, and a process may commonly have 1,024."""

_OF_THE_RUN = (
    "resources",
    "storage",
    "tensorboard",
    "search.concurrency",
    "search.time_limit",
    "ablate",
)
_ONLY_BY_KEY = {"task": "task.name", "search": "search.trials"}


def combinations(block: Any) -> list[dict[str, Any]]:
    """Each condition's values, with the last key changing fastest. No block gives one, empty."""
    if block is None:
        return [{}]
    if not isinstance(block, dict):
        raise InputError(
            "ablate: expected dotted keys with lists of values, such as `train.epochs: [4, 8]`, "
            f"found {block!r:.100}"
        )
    for key, values in block.items():
        _check_key(key)
        if not isinstance(values, list) or not values:
            raise InputError(
                f"ablate.{key}: expected a list of one or more values, under a dotted key such as "
                f"train.epochs, found {values!r:.100}"
            )
    count = math.prod(map(len, block.values()))
    if count > MAX_CONDITIONS:
        raise InputError(f"ablate makes {count:,} conditions, and the most is {MAX_CONDITIONS}")
    return [dict(zip(block, row, strict=True)) for row in itertools.product(*block.values())]


def overlaps(key: str, other: str) -> bool:
    """Whether two dotted keys are the same, or one lies within the other."""
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")


def value_at(values: Any, dotted: str) -> Any:
    """What a sweep file has under a dotted key, or None. A list of one stands for its item."""
    for key in dotted.split("."):
        if isinstance(values, list) and len(values) == 1 and not key.isdecimal():
            values = values[0]
        if isinstance(values, list) and key.isdecimal() and int(key) < len(values):
            values = values[int(key)]
        elif isinstance(values, dict):
            values = values.get(key)
        else:
            return None
    return values


def value_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def condition_label(values: Mapping[str, Any]) -> str:
    """A condition as `task.rules=li, train.epochs=4`."""
    return ", ".join(f"{key}={value_text(value)}" for key, value in values.items())


@contextmanager
def in_condition(values: Mapping[str, Any]) -> Iterator[None]:
    """Name the condition, if there is one, in the errors that are raised within."""
    try:
        yield
    except (InputError, SweepError) as error:
        if values:
            error.args = (f"in the condition {condition_label(values)}: {error}",)
        raise


def _check_key(key: str) -> None:
    if not all(key.split(".")):
        raise InputError(f"ablate: expected a dotted key such as train.epochs, found {key!r}")
    if overlaps(key, "space"):
        raise InputError(
            f"ablate.{key}: `space` is searched within each condition. List the values there, or "
            "ablate a key of task, train, objective, search, scheduler or confirm."
        )
    if key in _ONLY_BY_KEY:
        raise InputError(f"ablate.{key}: name a key within `{key}`, such as {_ONLY_BY_KEY[key]}")
    if any(overlaps(key, shared) for shared in _OF_THE_RUN):
        raise InputError(
            f"ablate.{key}: the conditions share one run, so they cannot differ in "
            f"{', '.join(_OF_THE_RUN[:-1])} or ablate itself. Set it once, outside `ablate`."
        )

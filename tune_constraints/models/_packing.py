"""Carrying text in a split, which holds only numbers, so that predictions can repeat it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def pack_json(values: Sequence[Any]) -> np.ndarray:
    """Each of n values as JSON, in uint8 [n, longest], for `Task.read_inputs` to put in a split."""
    texts = np.array([json.dumps(value).encode() for value in values])
    return texts.view(np.uint8).reshape(len(texts), -1)


def unpack_json(rows: ArrayLike) -> list[Any]:
    """The values in some rows of what `pack_json` returned, for `Task.describe`."""
    return [json.loads(row.tobytes().rstrip(b"\0")) for row in np.asarray(rows)]

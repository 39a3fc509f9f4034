"""What a backbone adds to a task's data, and how a split of numbers carries text."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Prepared:
    """All that workers need of a backbone, so that they open neither the hub nor a folder.

    Attributes:
        shared: For `Data.shared`: the table of the inputs, and any weights to fine-tune.
        info: For `Data.info`: JSON values from which the model is built and new inputs are read.
        identity: A hash of the pretrained model, to put in `Data.digest` along with the inputs.
        missing: The names of the weights that the pretrained model lacks, such as a new head's.
    """

    shared: dict[str, np.ndarray]
    info: dict[str, Any]
    identity: str
    missing: tuple[str, ...] = ()

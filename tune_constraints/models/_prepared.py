"""What a backbone adds to a task's data."""

from dataclasses import dataclass
from typing import Any

import numpy as np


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

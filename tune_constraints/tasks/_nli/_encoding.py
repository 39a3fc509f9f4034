"""What differs between a frozen encoder, a fine-tuned one and an LSTM."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from tune_constraints.constraints import Batch
from tune_constraints.core import LoadContext
from tune_constraints.models import Prepared, Text
from tune_constraints.tasks._nli._options import NLIOptions
from tune_constraints.tasks._nli._rules import Slots
from tune_constraints.training import Info

Arrays = dict[str, np.ndarray]


class Encoding(ABC):
    """A way from a table of distinct inputs to logits.

    An input is a sentence under siamese pairing, and an ordered pair of them under cross pairing.
    """

    def __init__(self, options: NLIOptions) -> None:
        self.options = options
        self.labelled_inputs = 2 if options.pairing == "siamese" else 1

    @abstractmethod
    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        """Make the table. `train` lists the rows that the supervised loss reads."""

    @abstractmethod
    def table(
        self, texts: Sequence[Text], info: Info, context: LoadContext, folder: Path
    ) -> Arrays:
        """The table of new inputs, for the export in `folder`."""

    @abstractmethod
    def model(self, info: Info) -> nn.Module:
        """A new model, which `logits` runs."""

    @abstractmethod
    def collate(self, rows: Tensor, shared: Batch) -> dict[str, Tensor]:
        """Look up `rows` [inputs, B] of the table. The first `labelled_inputs` make (p, h)."""

    @abstractmethod
    def logits(self, model: nn.Module, batch: Batch, slots: Slots) -> Tensor:
        """[slots, B, 3]. A single slot is (p, h), for which only its own inputs are computed."""

    def can_replay(self, model: nn.Module) -> bool:
        """`Task.can_replay`."""
        return False

    def initialise(self, model: nn.Module, shared: Batch) -> None:  # noqa: B027 (optional)
        """Load pretrained weights."""

    def export(self, model: nn.Module, info: Info, folder: Path) -> None:  # noqa: B027 (optional)
        """Add files to an export."""

"""A head on the cached, standardised features of a frozen encoder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from tune_constraints.constraints import Batch
from tune_constraints.core import LoadContext
from tune_constraints.models import FrozenBackbone, Prepared, Text, text_batch
from tune_constraints.tasks._nli._encoding import Arrays, Encoding
from tune_constraints.tasks._nli._heads import make_head
from tune_constraints.tasks._nli._rules import Slots
from tune_constraints.training import Info

# At unit variance the siamese head's 4 x width inputs, and the heavy tails of u * v above all, make
# it overfit within an epoch or two. Chosen on SNLI's validation data.
_SIAMESE_SCALE = 0.25


class Frozen(Encoding):
    """The table holds the features of each input."""

    def prepare(self, texts: Sequence[Text], train: np.ndarray, context: LoadContext) -> Prepared:
        return self._backbone().prepare(texts, context, train=train)

    def table(
        self, texts: Sequence[Text], info: Info, context: LoadContext, folder: Path
    ) -> Arrays:
        return self._backbone().table(texts, info, context)

    def model(self, info: Info) -> nn.Module:
        return make_head(info["width"], self.options, _SIAMESE_SCALE)

    def collate(self, rows: Tensor, shared: Batch) -> dict[str, Tensor]:
        return {"x": text_batch(rows.flatten(), shared)["features"].view(*rows.shape, -1)}

    def logits(self, model: nn.Module, batch: Batch, slots: Slots) -> Tensor:
        return model(batch["x"][: self.labelled_inputs] if len(slots) == 1 else batch["x"], slots)

    def can_replay(self, model: nn.Module) -> bool:
        return True

    def _backbone(self) -> FrozenBackbone:
        options = self.options
        return FrozenBackbone(
            options.encoder,
            revision=options.revision,
            layer=options.layer,
            pooling=options.pooling,
            max_length=options.max_length,
        )

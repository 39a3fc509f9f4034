"""The tagger on top of the frozen word features."""

import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch
from tune_constraints.models import WordHead
from tune_constraints.tasks._srl._frames import MAX_DISTANCE
from tune_constraints.tasks._srl._mlp_pass import MlpPass

# Unscaled, the one-hot distance is outweighed by hundreds of word features, and learns more slowly.
_DISTANCE_SCALE = 3.0


class Tagger(WordHead):
    """A head whose first layer also reads the predicate's features, and its distance as one-hot.

    That layer is applied in three blocks, so that each predicate is projected once.
    """

    def build_first_layer(self, width: int, hidden: int, dropout: float) -> None:
        self.word = nn.Linear(width, hidden)
        self.predicate = nn.Linear(width, hidden, bias=False)
        self.distance = nn.Embedding(2 * MAX_DISTANCE + 1, hidden)
        self.dropout = nn.Dropout(dropout)

    def first_layer(self, batch: Batch) -> Tensor:
        predicates = self.predicate(batch["predicates"]).index_select(0, batch["owners"])
        distances = (_DISTANCE_SCALE * self.distance.weight).index_select(0, batch["distances"])
        words = self.word(batch["features"])
        if "words" in batch:
            words = words.index_select(0, batch["words"])
        return self.dropout((words + predicates + distances).relu_())

    def forward(self, batch: Batch) -> Tensor:
        features = batch["features"]
        if not self._fits_mlp_pass(batch):
            return super().forward(batch)
        logits, _ = MlpPass.apply(
            features,
            batch["owners"],
            batch["distances"],
            self.dropout(features.new_ones(()).expand(len(features), self.distance.embedding_dim)),
            self.predicate(batch["predicates"]),
            _DISTANCE_SCALE * self.distance.weight,
            self.word.weight,
            self.word.bias,
            self.output.weight,
            self.output.bias,
        )
        return logits

    def _fits_mlp_pass(self, batch: Batch) -> bool:
        features = batch["features"]
        is_training = self.training and "words" not in batch
        is_plain_cpu = features.is_cpu and not torch.is_autocast_enabled("cpu")
        return self.lstm is None and is_training and is_plain_cpu and not features.requires_grad

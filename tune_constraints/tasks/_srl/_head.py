"""The tagger on top of the frozen word features, with a faster training pass for a CPU.

Under most constraint losses, only the words of a violation have a gradient. That is all there is on
unlabelled data, and in a projection's second backward pass. So on a CPU the `mlp` head's backward
pass skips the other words. Finding them would make a GPU wait.

Shapes: W words, B predicates, D features, H hidden units, C tags.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from tune_constraints.constraints import Batch
from tune_constraints.models import WordHead
from tune_constraints.tasks._srl._frames import MAX_DISTANCE

# Above this share of the words, picking them out costs more than it saves.
_MOST_PICKED = 0.8

# Unscaled, the one-hot distance is outweighed by hundreds of word features, and learns more slowly.
_DISTANCE_SCALE = 3.0


class MlpPass(torch.autograd.Function):
    """`Tagger`'s two layers. It gives the logits [W, C], and the states between the layers."""

    @staticmethod
    def forward(
        features: Tensor,  # [W, D], with no gradient
        owners: Tensor,  # [W], rows of `of_predicate`
        distances: Tensor,  # [W], rows of `of_distance`
        dropout_mask: Tensor,  # [W, H], dropout's factors
        of_predicate: Tensor,  # [B, H]
        of_distance: Tensor,  # [distances, H]
        word_weight: Tensor,
        word_bias: Tensor,
        output_weight: Tensor,
        output_bias: Tensor,
    ) -> tuple[Tensor, Tensor]:
        states = linear(features, word_weight, word_bias)
        states += of_predicate.index_select(0, owners)
        states += of_distance.index_select(0, distances)
        states.relu_().mul_(dropout_mask)
        return linear(states, output_weight, output_bias), states

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
        features, owners, distances, dropout_mask, of_predicate, of_distance, _, _, weight, _ = (
            inputs
        )
        ctx.save_for_backward(weight, features, owners, distances, dropout_mask, output[1])
        ctx.shapes = of_predicate.shape, of_distance.shape
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, d_logits: Any, d_states: Any) -> tuple[Tensor | None, ...]:
        output_weight, *by_word = ctx.saved_tensors
        if d_logits is None:
            d_logits = output_weight.new_zeros(len(by_word[0]), len(output_weight))
        # A second derivative needs every word, and only then do the states have a gradient.
        if d_states is None and not torch.is_grad_enabled():
            words = d_logits.any(1).nonzero()[:, 0]
            if len(words) <= _MOST_PICKED * len(d_logits):
                d_logits, *by_word = (
                    tensor.index_select(0, words) for tensor in (d_logits, *by_word)
                )
        features, owners, distances, dropout_mask, states = by_word
        d_hidden = d_logits @ output_weight
        if d_states is not None:
            d_hidden += d_states
        d_hidden = torch.ops.aten.threshold_backward(
            d_hidden.mul_(dropout_mask), states, 0
        )  # ReLU's.
        d_predicate, d_distance = map(d_hidden.new_zeros, ctx.shapes)
        return (
            None,
            None,
            None,
            None,
            d_predicate.index_add_(0, owners, d_hidden),
            d_distance.index_add_(0, distances, d_hidden),
            d_hidden.T @ features,
            d_hidden.sum(0),
            d_logits.T @ states,
            d_logits.sum(0),
        )

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Tensor) -> tuple[Any, Any]:
        """Batched models take turns, which keeps their states in the processor's cache."""
        per_model = [
            [tensor] * info.batch_size if dim is None else tensor.unbind(dim)
            for tensor, dim in zip(inputs, in_dims, strict=True)
        ]
        logits = [MlpPass.apply(*arguments)[0] for arguments in zip(*per_model, strict=True)]
        return (torch.stack(logits), None), (0, None)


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

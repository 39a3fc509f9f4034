"""The gradient of draws' log-probabilities, taken a chunk at a time during the backward pass.

Their values are known from drawing them. By the backward pass so is each one's weight in the loss,
so a draw whose weight is 0 costs nothing, and only one chunk's activations are ever held.
"""

import logging
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING
from tune_constraints.models.generation._modes import without_dropout
from tune_constraints.models.generation._prompts import Prompts
from tune_constraints.models.generation._scoring import in_chunks, score

logger = logging.getLogger(__name__)

_USUAL_GAP = 0.25
"""The mean gap between a token's two log-probabilities that rounding to 16 bits stays under."""


@dataclass(frozen=True)
class Drawn:
    """`tokens` [R, T] that `model` wrote for the prompts `rows` [R], with their `log_probs`."""

    model: Any
    prompts: Prompts
    rows: Tensor
    tokens: Tensor
    log_probs: Tensor
    chunk_tokens: int

    def log_probs_with_gradient(self) -> Tensor:
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        return _Rescored.apply(self, *trained)


class _Rescored(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drawn: Drawn, *parameters: Tensor) -> Tensor:
        device = drawn.tokens.device.type
        ctx.drawn = drawn
        ctx.autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        ctx.save_for_backward(*parameters)  # Autograd then notices if they change in between.
        return drawn.log_probs.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        drawn, parameters = ctx.drawn, ctx.saved_tensors
        totals: list[Tensor | None] = [None] * len(parameters)
        wanted = (weights != 0).any(1)
        wanted[0] |= ~wanted.any()  # A gradient of zeros is not the same as none, to Adam or DDP.
        for chunk in in_chunks(drawn.prompts, drawn.rows, drawn.tokens, wanted, drawn.chunk_tokens):
            tokens = drawn.tokens[chunk]
            with torch.enable_grad(), torch.autocast(*ctx.autocast), without_dropout(drawn.model):
                again = score(drawn.model, drawn.prompts, drawn.rows[chunk], tokens)
            gap = (again - drawn.log_probs[chunk]).abs().sum() / (tokens != PADDING).sum()
            if gap > _USUAL_GAP:
                _warn_of_a_gap(type(drawn.model).__name__)
            parts = torch.autograd.grad(again, parameters, weights[chunk], allow_unused=True)
            totals = list(map(_added, totals, parts))
        return None, *totals


def _added(total: Tensor | None, part: Tensor | None) -> Tensor | None:
    if total is None or part is None:
        return part if total is None else total
    return total + part


@cache
def _warn_of_a_gap(model: str) -> None:
    logger.warning(
        "%s gives its draws other probabilities in one pass than it did token by token, so the "
        "constraint loss has a biased gradient. Try `train.precision: float32`.",
        model,
    )

"""Stand-ins for torch's layers, which give a trial the same result alone and under `vmap`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class UniformDropout(nn.Dropout):
    """Dropout from uniform numbers, whose rate `p` may differ between the trials of a stack.

    CUDA's own dropout draws another mask from one seed than it does under `vmap`. On a CPU, this is
    also twice as fast as torch's.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        uniform = torch.rand(input.shape, device=input.device, dtype=torch.float32)
        return input * (uniform >= self.p).to(input.dtype).mul_(1 / (1 - self.p))


class SteppedLSTM(nn.LSTM):
    """An LSTM as a loop over positions, for both directions at once. `vmap` cannot run torch's."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if self.proj_size or (self.dropout and self.training) or not isinstance(input, Tensor):
            raise NotImplementedError("its LSTM has projections, dropout or a packed input")
        states = input.transpose(0, 1) if self.batch_first else input
        directions = ("", "_reverse") if self.bidirectional else ("",)
        if hx is None:
            shape = self.num_layers * len(directions), states.shape[1], self.hidden_size
            hx = [states.new_zeros(shape, dtype=next(self.parameters()).dtype)] * 2
        last = []
        with torch.autocast(states.device.type, enabled=False):
            for layer, first in enumerate(
                zip(*(h.split(len(directions)) for h in hx), strict=True)
            ):
                states, final = self._layer(
                    [f"l{layer}{end}" for end in directions], states, *first
                )
                last.append(final)
        hidden, cell = map(torch.cat, zip(*last, strict=True))
        return states.transpose(0, 1) if self.batch_first else states, (hidden, cell)

    def _layer(
        self, names: list[str], inputs: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """From `inputs` [T, B, D] and the first states [directions, B, H]."""

        def stacked(kind: str) -> Tensor:
            return torch.stack([getattr(self, f"{kind}_{name}") for name in names])

        from_hidden = stacked("weight_hh").mT
        inputs = torch.stack([inputs, inputs.flip(0)]) if len(names) == 2 else inputs[None]
        projected = inputs.to(from_hidden.dtype).flatten(1, 2) @ stacked("weight_ih").mT
        if self.bias:
            projected = projected + (stacked("bias_ih") + stacked("bias_hh")).unsqueeze(1)
        steps = []
        for from_input in projected.unflatten(1, inputs.shape[1:3]).unbind(1):
            hidden, cell = lstm_cell(from_input + hidden @ from_hidden, cell)
            steps.append(hidden)
        forward, *backward = torch.stack(steps, 1).unbind()
        return torch.cat([forward, *(states.flip(0) for states in backward)], -1), (hidden, cell)


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden state and cell, from the four gates before their activations."""
    write, keep, candidate, read = gates.chunk(4, -1)
    cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * cell.tanh(), cell


def dropouts(model: nn.Module) -> list[nn.Dropout]:
    """The layers that `UniformDropout` stands in for."""
    layers = (layer for layer in model.modules() if type(layer) is nn.Dropout)
    return [layer for layer in layers if 0 < layer.p < 1 and not layer.inplace]


@contextmanager
def replacing_layers(classes: Mapping[nn.Module, type[nn.Module]]) -> Iterator[None]:
    """Give each layer another class for the length of the block."""
    original = {layer: type(layer) for layer in classes}
    try:
        for layer, cls in classes.items():
            layer.__class__ = cls
        yield
    finally:
        for layer, cls in original.items():
            layer.__class__ = cls

"""The default optimiser, AdamW at a constant rate, through torch's fused function.

With torch's `AdamW` class around that function, a step of a two-layer network (64 wide, batch 32,
one CPU thread) takes 1.25 ms in place of 0.90 ms. The class also imports the compiler, which costs
each worker a second.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_STATE = ("exp_avg", "exp_avg_sq", "step")


class AdamW:
    """Like `torch.optim.AdamW` with its defaults. A parameter with no gradient is left alone."""

    def __init__(self, parameters: Sequence[Tensor], lr: float, weight_decay: float) -> None:
        self.parameters, self._lr, self._weight_decay = parameters, lr, weight_decay
        self._state: dict[int, tuple[Tensor, ...]] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        rows = []
        for index, parameter in enumerate(self.parameters):
            if (gradient := parameter.grad) is not None:
                if index not in self._state:
                    moments = torch.zeros_like(parameter), torch.zeros_like(parameter)
                    self._state[index] = *moments, parameter.new_zeros((), dtype=torch.float32)
                rows.append((parameter, laid_out_as(parameter, gradient), *self._state[index]))
        if rows:
            parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
            adamw(
                params=parameters,
                grads=gradients,
                exp_avgs=means,
                exp_avg_sqs=squares,
                max_exp_avg_sqs=[],
                state_steps=steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._lr,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": value
            for index, values in self._state.items()
            for name, value in zip(_STATE, values, strict=True)
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._state = {}
        for index, parameter in enumerate(self.parameters):
            if f"{index}.step" in state:
                *moments, step = (state[f"{index}.{name}"] for name in _STATE)
                # The fused kernel needs each moment laid out in memory as its parameter is.
                moments = [torch.empty_like(parameter).copy_(moment) for moment in moments]
                self._state[index] = *moments, step.to(parameter.device, copy=True)


def laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel pairs values by their place in memory, whatever their strides say."""
    gradient = gradient.to_dense()
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)

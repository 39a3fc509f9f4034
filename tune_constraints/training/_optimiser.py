"""The optimisers that `train.optimizer` names, for one trial or for the stacked weights of many.

They equal torch's classes with their defaults. With torch's `AdamW` class around the same fused
kernel, a step of a two-layer network (64 wide, batch 32, one CPU thread) takes 1.25 ms in place of
0.90 ms. The class also imports the compiler, which costs each worker a second.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tune_constraints._devices import add_scaled, gather_rows, per_trial, scatter_rows
from tune_constraints.core import TrainOptions
from tune_constraints.training._state import unflatten

_STATE = ("exp_avg", "exp_avg_sq", "step")

Rate = Tensor | float
"""A step's learning rate: one number, or one for each trial."""


class _Adam(NamedTuple):
    """The fused kernel's arguments for one tensor, but for its gradient."""

    target: Tensor
    mean: Tensor
    square: Tensor
    step: Tensor


class Optimiser:
    """Clips the gradient and takes a step. A parameter with no gradient is left alone.

    Attributes:
        parameters: Those that it trains.
        state: Adam's moments and count of steps, as `INDEX.NAME`. Steps update them in place.
    """

    def __init__(self, parameters: Sequence[Tensor], options: TrainOptions) -> None:
        self.parameters, self._name = parameters, options.optimizer
        self._decay: Tensor | float | None = options.weight_decay or None
        self._clip_norm = options.clip_norm
        self.state: dict[str, Tensor] = {}
        self._arguments: dict[int, list[_Adam]] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, rate: Rate) -> None:
        used = {at: p for at, p in enumerate(self.parameters) if p.grad is not None}
        if not used:
            return
        weights, gradients = list(used.values()), []
        for weight in weights:
            assert weight.grad is not None
            weight.grad = laid_out_as(weight, weight.grad)
            gradients.append(weight.grad)
        self._clip(weights, gradients)
        pairs = zip(gradients, weights, strict=True)
        if self._name != "adamw" and self._decay is not None:
            gradients = [add_scaled(gradient, weight, self._decay) for gradient, weight in pairs]
        if self._name == "sgd":
            for weight, gradient in zip(weights, gradients, strict=True):
                add_scaled(weight, gradient, -rate, in_place=True)
            return
        for index in used.keys() - self._arguments.keys():
            self._arguments[index] = self._adam_arguments(index)
        self._adam(used, gradients, rate, self._decay if self._name == "adamw" else None)

    def state_dict(self) -> dict[str, Tensor]:
        return dict(sorted(self.state.items()))

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if "structure" in state:  # The first two releases stored some of these as torch's classes.
            nested = unflatten(state)["optimizer"]["state"]
            state = {f"{at}.{name}": own[name] for at, own in nested.items() for name in _STATE}
        device = self.parameters[0].device
        self.state = {name: value.to(device, copy=True) for name, value in state.items()}
        self._arguments = {}

    def _clip(self, weights: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        if self._clip_norm is not None:
            nn.utils.clip_grad_norm_(weights, self._clip_norm, foreach=True)

    def _adam_arguments(self, index: int) -> list[_Adam]:
        weight = self.parameters[index]
        return [_Adam(weight, *self._state_of(index, ()))]

    def _adam(
        self, used: Mapping[int, Tensor], gradients: list[Tensor], rate: Rate, decay: Rate | None
    ) -> None:
        _fused([self._arguments[index][0] for index in used], gradients, rate, decay or 0.0)

    def _state_of(self, index: int, trials: tuple[int, ...]) -> list[Tensor]:
        weight, (*moments, step) = self.parameters[index], (f"{index}.{name}" for name in _STATE)
        for name in moments:
            stored = self.state.get(name)
            self.state[name] = (
                torch.zeros_like(weight) if stored is None else laid_out_as(weight, stored)
            )
        self.state.setdefault(step, weight.new_zeros(trials, dtype=torch.float32))
        return [self.state[name] for name in (*moments, step)]


class StackedOptimiser(Optimiser):
    """The optimisers of M trials as one. Its parameters are [M, ...].

    The fused kernel takes one rate for all, and one count of steps for a tensor. So it is given
    each run of trials that have taken as many steps as a tensor of its own, and writes Adam's
    direction at a rate of 1.

    Args:
        runs: The lengths of those runs.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        trials: Sequence[Optimiser],
        options: Sequence[TrainOptions],
        runs: Sequence[int],
    ) -> None:
        super().__init__(parameters, options[0])
        self._trials, self._runs, self._device = trials, list(runs), parameters[0].device
        self._starts = [0, *accumulate(runs)][:-1]
        self._run_starts = torch.tensor(self._starts).repeat_interleave(torch.tensor(runs))
        self._run_starts = self._run_starts.to(self._device)
        self._directions: dict[int, Tensor] = {}
        self._decay = self._limits = None
        if any(each.weight_decay for each in options):
            self._decay = torch.tensor([each.weight_decay for each in options]).to(self._device)
        if any(each.clip_norm for each in options):
            limits = [each.clip_norm or math.inf for each in options]
            self._limits = torch.tensor(limits).to(self._device)

    def gather(self) -> None:
        """Take on the state of the trials' own optimisers."""
        gather_rows(self.state, [trial.state for trial in self._trials], self._device)

    def scatter(self, devices: Sequence[torch.device]) -> None:
        """Give each trial's optimiser its state back, on that trial's device."""
        for index in self._arguments:
            steps = self.state[f"{index}.step"]
            steps.copy_(steps[self._run_starts])
        scatter_rows(self.state, [trial.state for trial in self._trials], devices)

    def _clip(self, weights: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        if self._limits is not None:
            factors = (self._limits / (row_norms(gradients) + 1e-6)).clamp(max=1)
            for gradient in gradients:
                gradient.mul_(per_trial(factors, gradient))

    def _adam_arguments(self, index: int) -> list[_Adam]:
        direction = self._directions[index] = torch.zeros_like(self.parameters[index])
        *moments, steps = self._state_of(index, (len(direction),))
        by_run = (tensor.split(self._runs) for tensor in (direction, *moments))
        return list(map(_Adam, *by_run, [steps[start] for start in self._starts]))

    def _adam(
        self, used: Mapping[int, Tensor], gradients: list[Tensor], rate: Rate, decay: Rate | None
    ) -> None:
        assert isinstance(rate, Tensor)
        arguments = [run for index in used for run in self._arguments[index]]
        # A rate and a decay of 1 make the kernel replace the last direction.
        _fused(arguments, [run for whole in gradients for run in whole.split(self._runs)], 1.0, 1.0)
        kept = None if decay is None else 1 - rate * decay
        for index, weight in used.items():
            if kept is not None:
                weight.mul_(per_trial(kept, weight))
            weight.addcmul_(self._directions[index], per_trial(rate, weight))


def row_norms(stacks: Sequence[Tensor]) -> Tensor:
    """Each trial's norm over all of these tensors [M, ...]."""
    norms = [torch.linalg.vector_norm(stack.reshape(len(stack), -1), dim=1) for stack in stacks]
    return torch.linalg.vector_norm(torch.stack(norms), dim=0)


def laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel pairs values by their place in memory, whatever their strides say."""
    gradient = gradient.to_dense()
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


def _fused(arguments: Sequence[_Adam], gradients: list[Tensor], rate: Rate, decay: Rate) -> None:
    targets, means, squares, steps = map(list, zip(*arguments, strict=True))
    adamw(
        params=targets,
        grads=gradients,
        exp_avgs=means,
        exp_avg_sqs=squares,
        max_exp_avg_sqs=[],
        state_steps=steps,
        fused=True,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=rate,
        weight_decay=float(decay),
        eps=1e-8,
        maximize=False,
    )

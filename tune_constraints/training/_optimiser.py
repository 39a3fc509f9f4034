"""Optimisers and learning-rate schedules.

`Optimiser` is the one that `train.optimizer` names, and `StackedOptimiser` the same for many trials
at once. `TorchOptimiser` wraps one that the task builds; `flatten` turns its state into tensors.

The first two give the results of torch's classes with their defaults, and call the same fused
kernel directly. With torch's `AdamW` class, a step of a two-layer network (64 wide, batch 32, one
CPU thread) takes 1.25 ms in place of 0.90 ms. The class also imports the compiler, which costs each
worker a second.
"""

import inspect
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from tune_constraints.core import InputError, TrainOptions
from tune_constraints.devices._tensors import add_scaled, gather_rows, per_trial, scatter_rows
from tune_constraints.training._overrides import overrides
from tune_constraints.training._task import Task

_STRUCTURE = "structure"

_STATE = ("exp_avg", "exp_avg_sq", "step")

Rate = Tensor | float
"""A step's learning rate: one number, or one for each trial."""


def lr_factor(options: TrainOptions, steps: int, step: int) -> float:
    """What `lr` is multiplied by at `step`, counted from 0, of `steps` steps in all.

    It rises from 0 over the first `schedule_warmup` of the steps, and then stays or falls to 0, as
    in the schedules of `transformers`.
    """
    rising = math.ceil(options.schedule_warmup * steps)
    if step < rising:
        return step / rising
    if options.schedule == "constant":
        return 1.0
    falling = max(1, steps - rising)
    if options.schedule == "linear":
        return (steps - step) / falling
    return 0.5 * (1 + math.cos(math.pi * (step - rising) / falling))


def flatten(state: Mapping[str, object]) -> dict[str, Tensor]:
    """The state's own tensors, numbered, and one more that holds all the rest as JSON.

    Functions in a dict are left out, since building the object again provides them.
    """
    tensors: dict[str, Tensor] = {}

    def encode(value: object, where: str) -> object:
        if isinstance(value, Tensor):
            name = str(len(tensors))
            tensors[name] = value
            return {"tensor": name}
        if isinstance(value, Mapping):
            entries = [(key, item) for key, item in value.items() if not callable(item)]
            pairs = [[encode(key, where), encode(item, f"{where}.{key}")] for key, item in entries]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if isinstance(value, list | tuple):
            items = [encode(item, where) for item in value]
            return {"list" if isinstance(value, list) else "tuple": items}
        if isinstance(value, np.ndarray | np.generic):
            return {"numpy": [value.tolist(), value.dtype.str]}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise InputError(
            f"{where.removeprefix('.')} is a {type(value).__name__}, which a checkpoint cannot "
            "hold. A state_dict may have tensors, numbers, text, lists and dicts."
        )

    text = json.dumps(encode(state, "")).encode()
    return tensors | {_STRUCTURE: torch.frombuffer(bytearray(text), dtype=torch.uint8)}


def unflatten(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The state that `flatten` was given, with copies of its tensors."""

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "tensor":
            return tensors[content].clone()
        if kind == "numpy":
            return np.array(*content)[()]
        if kind in ("list", "tuple"):
            items = [decode(item) for item in content]
            return items if kind == "list" else tuple(items)
        pairs = {decode(key): decode(item) for key, item in content}
        return Counter(pairs) if kind == "counter" else pairs

    return decode(json.loads(tensors[_STRUCTURE].numpy().tobytes()))


class _AdamArguments(NamedTuple):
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
        self._arguments: dict[int, list[_AdamArguments]] = {}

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
            state = {
                f"{at}.{name}": moments[name] for at, moments in nested.items() for name in _STATE
            }
        device = self.parameters[0].device
        self.state = {name: value.to(device, copy=True) for name, value in state.items()}
        self._arguments = {}

    def _clip(self, weights: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        if self._clip_norm is not None:
            nn.utils.clip_grad_norm_(weights, self._clip_norm, foreach=True)

    def _adam_arguments(self, index: int) -> list[_AdamArguments]:
        weight = self.parameters[index]
        return [_AdamArguments(weight, *self._state_of(index, ()))]

    def _adam(
        self, used: Mapping[int, Tensor], gradients: list[Tensor], rate: Rate, decay: Rate | None
    ) -> None:
        _fused_adamw([self._arguments[index][0] for index in used], gradients, rate, decay or 0.0)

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
        self._decay = self._clip_norms = None
        if any(trial.weight_decay for trial in options):
            self._decay = torch.tensor([trial.weight_decay for trial in options]).to(self._device)
        if any(trial.clip_norm for trial in options):
            clip_norms = [trial.clip_norm or math.inf for trial in options]
            self._clip_norms = torch.tensor(clip_norms).to(self._device)

    def gather(self) -> None:
        """Copy in the state of each trial's optimiser."""
        gather_rows(self.state, [trial.state for trial in self._trials], self._device)

    def scatter(self, devices: Sequence[torch.device]) -> None:
        """Give each trial's optimiser its state back, on that trial's device."""
        for index in self._arguments:
            steps = self.state[f"{index}.step"]
            steps.copy_(steps[self._run_starts])
        scatter_rows(self.state, [trial.state for trial in self._trials], devices)

    def _clip(self, weights: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        if self._clip_norms is not None:
            factors = (self._clip_norms / (row_norms(gradients) + 1e-6)).clamp(max=1)
            for gradient in gradients:
                gradient.mul_(per_trial(factors, gradient))

    def _adam_arguments(self, index: int) -> list[_AdamArguments]:
        direction = self._directions[index] = torch.zeros_like(self.parameters[index])
        *moments, steps = self._state_of(index, (len(direction),))
        by_run = (tensor.split(self._runs) for tensor in (direction, *moments))
        return list(map(_AdamArguments, *by_run, [steps[start] for start in self._starts]))

    def _adam(
        self, used: Mapping[int, Tensor], gradients: list[Tensor], rate: Rate, decay: Rate | None
    ) -> None:
        assert isinstance(rate, Tensor)
        arguments = [run for index in used for run in self._arguments[index]]
        # A rate and a decay of 1 make the kernel replace the last direction.
        _fused_adamw(
            arguments, [run for whole in gradients for run in whole.split(self._runs)], 1.0, 1.0
        )
        decay_factor = None if decay is None else 1 - rate * decay
        for index, weight in used.items():
            if decay_factor is not None:
                weight.mul_(per_trial(decay_factor, weight))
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


def _fused_adamw(
    arguments: Sequence[_AdamArguments], gradients: list[Tensor], rate: Rate, decay: Rate
) -> None:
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


class TorchOptimiser:
    """One of torch's optimisers and a scheduler, behind the methods that `Optimiser` has.

    Attributes:
        parameters: Those that it trains.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        scheduler: LRScheduler | None,
        model: nn.Module,
        clip_norm: float | None,
    ) -> None:
        self._optimizer, self._scheduler, self._clip_norm = optimizer, scheduler, clip_norm
        self.parameters: Sequence[Tensor] = [
            parameter
            for group in optimizer.param_groups
            for parameter in group["params"]
            if parameter.requires_grad
        ]
        self._with_gradients = [p for p in model.parameters() if p.requires_grad]

    def zero_grad(self) -> None:
        for parameter in self._with_gradients:
            parameter.grad = None

    def step(self, rate: Rate) -> None:
        """It follows its own scheduler, and not `rate`."""
        if self._clip_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self._clip_norm, foreach=True)
        if self._optimizer.defaults.get("fused"):
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.grad = laid_out_as(parameter, parameter.grad)
        self._optimizer.step()
        if self._scheduler is not None and not isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step()

    def observe(self, score: float) -> None:
        """Tell a scheduler that waits for a plateau of an epoch's score, which is in [0, 1]."""
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(score if self._scheduler.mode == "max" else 1 - score)

    def state_dict(self) -> dict[str, Tensor]:
        state = {"optimizer": self._optimizer.state_dict()}
        if self._scheduler is not None:
            state["scheduler"] = self._scheduler.state_dict()
        return flatten(state)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        nested = unflatten(state)
        # A group's functions were not stored, and stay as they were built.
        groups = zip(self._optimizer.param_groups, nested["optimizer"]["param_groups"], strict=True)
        nested["optimizer"]["param_groups"] = [new | stored for new, stored in groups]
        self._optimizer.load_state_dict(nested["optimizer"])
        if self._scheduler is not None:
            self._scheduler.load_state_dict(nested["scheduler"])
        for parameter in self.parameters:
            parameter_state = self._optimizer.state.get(parameter, {})
            for name, value in parameter_state.items():
                if isinstance(value, Tensor) and value.dim() and value.shape == parameter.shape:
                    parameter_state[name] = laid_out_as(parameter, value)


def build_optimiser(
    task: Task, model: nn.Module, options: TrainOptions, steps: Callable[[], int]
) -> Optimiser | TorchOptimiser:
    """The optimiser for `steps()` steps. With `warmup_lr`, the warm-up gets a separate one."""
    optimizer = task.build_optimizer(model, options)
    if optimizer is None:
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not overrides(task, "build_scheduler"):
            return Optimiser(parameters, options)
        optimizer = _torch_optimizer(parameters, options)
    else:
        _check_optimizer(optimizer, model)
    scheduler = task.build_scheduler(optimizer, options, steps())
    if scheduler is not None:
        _check_scheduler(scheduler, optimizer)
    elif options.has_schedule:
        scheduler = LambdaLR(optimizer, _lr_lambda(options, steps()))
    return TorchOptimiser(optimizer, scheduler, model, options.clip_norm)


def _lr_lambda(options: TrainOptions, steps: int) -> Callable[[int], float]:
    return lambda step: lr_factor(options, steps, step)


def _torch_optimizer(parameters: list[nn.Parameter], options: TrainOptions) -> Optimizer:
    lr, decay = options.lr, options.weight_decay
    if options.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr, weight_decay=decay)
    if options.optimizer == "adam":
        return torch.optim.Adam(parameters, lr, weight_decay=decay, fused=True)
    return torch.optim.AdamW(parameters, lr, weight_decay=decay, fused=True)


def _check_optimizer(optimizer: object, model: nn.Module) -> None:
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            f"Task.build_optimizer must return a torch optimiser or None, found {optimizer!r:.100}"
        )
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    if closure is not None and closure.default is inspect.Parameter.empty:
        raise InputError(
            f"Task.build_optimizer returned {type(optimizer).__name__}, which evaluates the loss "
            "several times in a step, and lambda would move each time. Choose an optimiser whose "
            "`step` needs no closure."
        )
    given = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if not set(given) <= set(model.parameters()):
        raise InputError(
            "Task.build_optimizer gave its optimiser a tensor that is not a parameter of the "
            "model that it was passed, so no checkpoint would hold it. Make it part of the model."
        )
    if not any(parameter.requires_grad for parameter in given):
        raise InputError("Task.build_optimizer gave its optimiser only frozen parameters")


def _check_scheduler(scheduler: object, optimizer: Optimizer) -> None:
    if not isinstance(scheduler, LRScheduler) or scheduler.optimizer is not optimizer:
        raise InputError(
            "Task.build_scheduler must return None, or a torch scheduler of the optimiser that it "
            f"was passed, found {scheduler!r:.100}"
        )

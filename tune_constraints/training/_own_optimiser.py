"""A stage's optimiser where the task builds it, or its scheduler, from torch's classes."""

import inspect
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from tune_constraints.core import InputError, TrainOptions
from tune_constraints.training._optimiser import Optimiser, Rate, laid_out_as
from tune_constraints.training._overrides import overrides
from tune_constraints.training._schedule import lr_factor
from tune_constraints.training._state import flatten, unflatten
from tune_constraints.training._task import Task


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
            own = self._optimizer.state.get(parameter, {})
            for name, value in own.items():
                if isinstance(value, Tensor) and value.dim() and value.shape == parameter.shape:
                    own[name] = laid_out_as(parameter, value)


def build_optimiser(
    task: Task, model: nn.Module, options: TrainOptions, steps: Callable[[], int]
) -> Optimiser | TorchOptimiser:
    """The optimiser of a stage that has so many `steps`, and `options` as if it were alone."""
    optimizer = task.build_optimizer(model, options)
    if optimizer is None:
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not overrides(task, "build_scheduler"):
            return Optimiser(parameters, options)
        optimizer = _named(parameters, options)
    else:
        _check_optimizer(optimizer, model)
    scheduler = task.build_scheduler(optimizer, options, steps())
    if scheduler is not None:
        _check_scheduler(scheduler, optimizer)
    elif options.has_schedule:
        scheduler = LambdaLR(optimizer, _factor(options, steps()))
    return TorchOptimiser(optimizer, scheduler, model, options.clip_norm)


def _factor(options: TrainOptions, steps: int) -> Callable[[int], float]:
    return lambda step: lr_factor(options, steps, step)


def _named(parameters: list[nn.Parameter], options: TrainOptions) -> Optimizer:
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

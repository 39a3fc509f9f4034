"""Feeding an `Algorithm` from another framework's loop, across processes and under a scaler."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from tune_constraints._seeding import stream
from tune_constraints.adapters._method import Method
from tune_constraints.adapters._replicas import Replicas, unsupported
from tune_constraints.algorithms import Algorithm, AxisValue, GradientIntegration, Term
from tune_constraints.constraints import Batch, Output, group_constraints
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)

DataSource = Literal["labelled", "unlabelled"]
Terms = Mapping[str, Term]


class Stepper:
    """One run's optimiser steps. Each is `begin`, `accumulate` for every part, and `finish`.

    `grad` is then as DDP would leave it after `scaler.scale(loss).backward()`, so the framework
    unscales, clips and steps as usual. The algorithm sees the whole batch's unscaled figures.

    Attributes:
        algorithm: This run's copy of the method's.
    """

    def __init__(self, method: Method, seed: int, device: torch.device) -> None:
        self.algorithm = copy.deepcopy(method.algorithm)
        self._method, self._seed, self._device = method, seed, device
        self._groups = group_constraints(method.constraints) if method.algorithm else []
        self._active: Algorithm | None = None  # None during the warm-up, too.
        self._parts: list[Terms] = []
        self._totals: dict[str, Tensor] = {}
        self._counted = 0
        self._warming_up = False

    @property
    def unfinished(self) -> bool:
        """Whether some part has been accumulated since the last `finish`."""
        return bool(self._parts)

    def begin(
        self,
        parameters: Sequence[Tensor],
        replicas: Replicas,
        scaler: torch.amp.GradScaler | None,
        *,
        epoch: int,
        step: int,
    ) -> None:
        """Start a step, after `epoch` whole epochs and `step` steps. Forget any unfinished one."""
        if self.unfinished:
            self._roll_back()
        self._parameters = [each for each in dict.fromkeys(parameters) if each.requires_grad]
        self._replicas = replicas
        self._scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self._refuse_what_would_be_wrong()
        self._warming_up = self._method.warms_up(epoch, step)
        self._active = None if self._warming_up else self.algorithm
        # Draws that follow from the step need no saving, and leave dropout's generator alone.
        self._generator = stream(self._seed, step, replicas.rank, "draws", device=self._device)
        self._before = [
            (part, {key: value.clone() for key, value in part.state_dict().items()})
            for part in self._parts_that_change_early()
        ]

    def trains_on(self, source: DataSource) -> bool:
        """Whether this step has a constraint loss on that source of data."""
        return self._active is not None and bool(self._active.trained_groups(self._groups, source))

    def terms(
        self, output: Output, batch: Batch | None, source: DataSource, share: float
    ) -> dict[str, Term]:
        """`Algorithm.terms`. Over a step's parts, the `share`s have a sum of 1 for each process."""
        if self._active is None:
            return {}
        return self._active.terms(
            self._groups, output, batch, source=source, share=share, generator=self._generator
        )

    def accumulate(
        self, supervised: Tensor, sources: Sequence[Terms], scale: Tensor | float
    ) -> None:
        """Take one part's backward passes, with gradients multiplied by the scaler's `scale`."""
        if self._active is None:
            (supervised * scale).backward()
            self._parts.append({})
            return
        terms = [term for source in sources for term in source.values()]
        own = [supervised, *(term.loss for term in terms), *(term.violation for term in terms)]
        means = torch.stack([value.detach().float() for value in own])
        self._replicas.average([means])
        # Each loss takes the value of the mean over the processes, and keeps its own gradient.
        values = iter(means)
        supervised = _with_gradient(next(values), supervised, scale)
        losses = iter([_with_gradient(next(values), term.loss, scale) for term in terms])
        sources = [{name: Term(next(losses), next(values)) for name in each} for each in sources]
        joined = self._active.accumulate(supervised, sources, self._parameters)
        self._parts.append({name: Term(t.loss.detach(), t.violation) for name, t in joined.items()})

    def finish(self) -> None:
        """Complete `grad`. If it overflowed, the algorithm stays as it was before the step."""
        self._replicas.share_buffers()
        if self._active and isinstance(self._active.integration, GradientIntegration):
            taken = self._combine_gradients(self._active.integration)
        else:
            taken = self._average_grad()
        if not taken:
            self._roll_back()
            for parameter in self._parameters:  # This is what makes the scaler skip the step.
                parameter.grad = torch.full_like(parameter, torch.inf)
        elif self._active:
            self._count_step()
        self._parts = []

    def logs(self) -> dict[str, float]:
        """Means over the steps taken since the last call, and the algorithm's own logs."""
        if self.algorithm is None or not self._counted:
            return {}
        logs = {name: float(total) / self._counted for name, total in self._totals.items()}
        self._totals, self._counted = {}, 0
        return logs | self.algorithm.logs()

    def warn_if_still_warming_up(self) -> None:
        """For the end of a run, which may be shorter than the trial that the method comes from."""
        if self.algorithm and self._warming_up:
            logger.warning(
                "The run ended within the method's warmup_epochs (%d), so it never trained with "
                "the constraints.",
                self._method.train.warmup_epochs,
            )

    def _combine_gradients(self, integration: GradientIntegration) -> bool:
        step = integration.pending
        assert self._active is not None and step is not None
        # A running mean in half precision would soon stop moving.
        dtype = torch.promote_types(step.sup.dtype, torch.float32)
        step.sup, step.con = step.sup.to(dtype), step.con.to(dtype)
        self._replicas.average([step.sup, step.con])
        used = [id(parameter) in step.reached for parameter in self._parameters]
        step.reached = set(map(id, self._replicas.used_anywhere(self._parameters, used)))
        if self._scaler is None:
            self._active.finish(self._parameters)
            return True
        if not _are_finite([step.sup, step.con]):
            return False
        scale = self._scaler.get_scale()
        step.sup, step.con = step.sup.div_(scale), step.con.div_(scale)
        self._active.finish(self._parameters)
        for gradient in self._gradients():
            gradient.mul_(scale)
        return True

    def _average_grad(self) -> bool:
        if self._replicas.count > 1:
            used = [parameter.grad is not None for parameter in self._parameters]
            for parameter in self._replicas.used_anywhere(self._parameters, used):
                own = parameter.grad
                parameter.grad = torch.zeros_like(parameter) if own is None else own.to_dense()
            self._replicas.average(self._gradients())
        if self._scaler is not None and not _are_finite(self._gradients()):
            return False
        if self._active:
            self._active.finish(self._parameters)
        return True

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def _parts_that_change_early(self) -> list[AxisValue]:
        """A `GradientIntegration` changes only in `combine`, so its large state needs no copy."""
        parts = self._active.parts().values() if self._active else ()
        return [part for part in parts if not isinstance(part, GradientIntegration)]

    def _roll_back(self) -> None:
        self._parts = []
        if self._active is None:
            return
        if isinstance(self._active.integration, GradientIntegration):
            self._active.integration.pending = None
        else:
            self._active.finish(self._parameters)  # It drops what it holds of the step's parts.
        for part, state in self._before:
            part.load_state_dict(state)

    def _count_step(self) -> None:
        self._counted += 1
        for terms in self._parts:
            for group, (loss, violation) in terms.items():
                for name, value in (("constraint_loss", loss), (f"violation_{group}", violation)):
                    self._totals[name] = value + self._totals.get(name, 0)

    def _refuse_what_would_be_wrong(self) -> None:
        if any(isinstance(parameter, DTensor) for parameter in self._parameters):
            raise InputError(unsupported("sharded parameters"))
        if len({parameter.device for parameter in self._parameters}) > 1:
            raise InputError(unsupported("a model that is split between devices"))
        if self.algorithm is None or (self._replicas.count == 1 and self._scaler is None):
            return
        integration = self.algorithm.integration
        if integration.reads_gradients and not isinstance(integration, GradientIntegration):
            raise InputError(
                f"{type(integration).__name__} may read gradients, which under DDP are one "
                "process's and in float16 are scaled. If it only forms a loss and calls "
                "`backward`, give it `reads_gradients = False`. Otherwise subclass "
                "GradientIntegration."
            )


def _with_gradient(value: Tensor, loss: Tensor, scale: Tensor | float) -> Tensor:
    """`value`, with `scale` times the gradient of `loss`."""
    return value + (loss - loss.detach()).float() * scale


def _are_finite(tensors: Sequence[Tensor]) -> bool:
    """This waits for the device, as the scaler's own step does."""
    flags = [tensor.to_dense().isfinite().all() for tensor in tensors]
    return bool(torch.stack(flags).all())

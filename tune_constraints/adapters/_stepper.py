"""Taking a method's steps from another framework's loop: its warm-up, its draws and its logs."""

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
from tune_constraints.algorithms import Algorithm, GradientIntegration, Step, Term
from tune_constraints.constraints import Batch, Output, group_constraints
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)

DataSource = Literal["labelled", "unlabelled"]
Terms = Mapping[str, Term]


class Stepper:
    """One run's optimiser steps. Each is `begin`, `accumulate` for every part, and `finish`.

    The framework then unscales, clips and steps as usual.

    Attributes:
        algorithm: This run's copy of the method's.
    """

    def __init__(self, method: Method, seed: int, device: torch.device) -> None:
        self.algorithm = copy.deepcopy(method.algorithm)
        self._method, self._seed, self._device = method, seed, device
        self._groups = group_constraints(method.constraints) if method.algorithm else []
        self._active: Algorithm | None = None  # None during the warm-up, too.
        self._step: Step | None = None
        self._totals: dict[str, Tensor] = {}
        self._counted = 0
        self._warming_up = False

    @property
    def unfinished(self) -> bool:
        """Whether some part has been accumulated since the last `finish`."""
        return self._step is not None and bool(self._step.parts)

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
        if self._step is not None and self.unfinished:
            self._step.undo()
        self._parameters = [each for each in dict.fromkeys(parameters) if each.requires_grad]
        self._replicas = replicas
        self._scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self._refuse_what_would_be_wrong()
        self._warming_up = self._method.warms_up(epoch, step)
        self._active = None if self._warming_up else self.algorithm
        # Draws that follow from the step need no saving, and leave dropout's generator alone.
        self._generator = stream(self._seed, step, replicas.rank, "draws", device=self._device)
        self._step = Step(self._active, self._parameters, replicas, self._scaler, may_undo=True)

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
        self, supervised: Tensor, sources: Sequence[Terms], scale: Tensor | None
    ) -> None:
        """`Step.accumulate`."""
        assert self._step is not None
        self._step.accumulate(supervised, sources, scale)

    def finish(self) -> None:
        """Complete `grad`. If it overflowed, the algorithm stays as it was before the step."""
        assert self._step is not None
        self._replicas.share_buffers()
        if self._step.finish() and self._active:
            self._count([terms for _, terms in self._step.parts])
        self._step.parts.clear()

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

    def _count(self, parts: Sequence[Terms]) -> None:
        self._counted += 1
        for terms in parts:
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

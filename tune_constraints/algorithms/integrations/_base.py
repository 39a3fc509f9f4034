"""The integration interface, and its form for methods that work on two flat gradients."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from tune_constraints.algorithms._base import AxisValue, OptionsT, Term
from tune_constraints.algorithms.integrations._flat import add_to_grad, flatten, gradients
from tune_constraints.core import Settings


class Weighted(Settings):
    """The options of an integration with a fixed lambda."""

    weight: float = Field(1.0, ge=0)


class Integration(AxisValue[OptionsT], ABC):
    """Turns the supervised loss and each group's term into the parameters' gradients.

    Attributes:
        reads_gradients: Set it to False if the class only forms a loss and calls `backward`. The
            adapters can then use it under DDP and with a gradient scaler, where a gradient that
            it read would be one process's, or scaled. A `GradientIntegration` works there as it is.
    """

    reads_gradients: ClassVar[bool] = True

    def backward(
        self, supervised: Tensor, terms: Mapping[str, Term], parameters: Iterable[Tensor]
    ) -> None:
        """Take the place of `loss.backward()`: add the update to each parameter's `grad`."""
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        self.accumulate(supervised, terms, trainable)
        self.finish(trainable)

    @abstractmethod
    def accumulate(
        self, supervised: Tensor, terms: Mapping[str, Term], parameters: Sequence[Tensor]
    ) -> None:
        """Add one part of a step's batch. Its losses and violations are scaled by its share."""

    def finish(self, parameters: Sequence[Tensor]) -> None:
        """End the step. Its update has then been added to each used parameter's `grad`."""

    def _state_tensors(self) -> list[dict[str, Tensor]]:
        """A built-in class's state. Steps update it in place, so that a CUDA graph can too."""
        return []


class WeightedSum(Integration[OptionsT]):
    """An integration that forms one loss, and takes one backward pass."""

    reads_gradients = False

    @abstractmethod
    def _total(self, supervised: Tensor, terms: Mapping[str, Term]) -> Tensor:
        """The weighted sum. In a cohort, the losses and options have a value for each trial."""

    def accumulate(
        self, supervised: Tensor, terms: Mapping[str, Term], parameters: Sequence[Tensor]
    ) -> None:
        """Add the gradient of this part's weighted sum to each `grad`."""
        self._total(supervised, terms).backward()


@dataclass
class StepGradients:
    """What a `GradientIntegration` has gathered from the parts of a step.

    Attributes:
        sup: The gradient of L over all parameters, as one vector.
        con: That of C.
        reached: The `id` of each parameter that either loss has used.
    """

    sup: Tensor
    con: Tensor
    reached: set[int]


class GradientIntegration(Integration[OptionsT]):
    """An integration that is a function of the two losses' gradients. Write `combine`.

    A parameter that neither loss uses in a step is zeros in both vectors, and takes no update.

    Attributes:
        pending: The step's gradients, from `accumulate` until `finish`, and otherwise None. In
            between, the adapters unscale them and average them over the processes.
    """

    Options = Weighted

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.pending: StepGradients | None = None

    @abstractmethod
    def combine(self, g_sup: Tensor, g_con: Tensor) -> Tensor:
        """The update, from the gradients of L and C over all parameters, each one vector."""

    def _combine(self, g_sup: Tensor, g_con: Tensor, in_place: bool) -> Tensor:
        """`combine`, which a built-in class may do `in_place`, in the memory of its arguments."""
        return self.combine(g_sup, g_con)

    def accumulate(
        self, supervised: Tensor, terms: Mapping[str, Term], parameters: Sequence[Tensor]
    ) -> None:
        """Add this part's two gradients to those of the step."""
        reached: set[int] = set()

        def flat(loss: Tensor, keep_graph: bool) -> Tensor:
            parts = gradients(loss, parameters, keep_graph=keep_graph)
            pairs = zip(parameters, parts, strict=True)
            reached.update(id(parameter) for parameter, part in pairs if part is not None)
            return flatten(parts, parameters)

        g_sup, g_con = flat(supervised, True), flat(total_loss(terms), False)
        if self.pending is None:
            self.pending = StepGradients(g_sup, g_con, reached)
        else:
            self.pending.sup.add_(g_sup)
            self.pending.con.add_(g_con)
            self.pending.reached |= reached

    def finish(self, parameters: Sequence[Tensor]) -> None:
        """Add what `combine` makes of the step's gradients to each `grad`."""
        assert self.pending is not None, "finish() must follow accumulate()"
        step, self.pending = self.pending, None
        update = self.combine(step.sup, step.con)
        parts = update.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            if id(parameter) in step.reached:
                step.reached.remove(id(parameter))  # A tied parameter may be listed twice.
                add_to_grad(parameter, part)


def total_loss(terms: Mapping[str, Term]) -> Tensor:
    """C: the sum of the groups' losses."""
    losses = [term.loss for term in terms.values()]
    return sum(losses[1:], losses[0]) if losses else torch.zeros(())

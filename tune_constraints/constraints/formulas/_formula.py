"""Formulas over predicted labels.

A formula stands for many groundings at once, along two axes. `EACH` ranges over the positions of
an example. Lists of labels or positions range together, entry by entry, over one index:

    Is([CAT, DOG], at=EACH) >> ~Is([DOG, CAT], at=EACH + 1)     # no cat beside a dog
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import torch
from torch import Tensor

from tune_constraints.constraints.logics._valuation import Valuation
from tune_constraints.core import InputError

Indices = int | Sequence[int] | Tensor
Axis = Literal["position", "index"]


@dataclass(frozen=True)
class Position:
    """The position variable, `EACH`, plus an offset that counts real positions only.

    Atoms past either end are false.
    """

    offset: int = 0

    def __add__(self, offset: int) -> "Position":
        return Position(self.offset + offset)

    def __sub__(self, offset: int) -> "Position":
        return Position(self.offset - offset)


EACH = Position()
"""Every position of an example, in `Is(label, at=EACH)`. `EACH + 1` is the next real position."""


class Formula(ABC):
    """Combine formulas with `~` (not), `&` (and), `|` (or) and `>>` (implies).

    Python binds `>>` tighter than `&` and `|`, so write `(a & b) >> c`.

    Attributes:
        parts: The formulas that it is made of.
        length: The length L of its lists of labels or positions, or 1.
        ranges_over_positions: Whether it has one grounding for each of the P positions.
    """

    def __init__(self, *parts: "Formula") -> None:
        for part in parts:
            if not isinstance(part, Formula):
                raise InputError(f"expected a formula such as Is(0, at=1), found {part!r:.100}")
        lengths = {part.length for part in parts} - {1}
        if len(lengths) > 1:
            raise InputError(f"lists in one formula must be equally long, found {sorted(lengths)}")
        self.parts = parts
        self.length: int = max(lengths, default=1)
        self.ranges_over_positions: bool = any(part.ranges_over_positions for part in parts)

    @abstractmethod
    def truth(self, valuation: Valuation) -> Tensor:
        """The truth of every grounding: [..., B, P, L]."""

    def premise(self) -> "Formula | None":
        """What must hold for this formula to demand anything; None if it always does."""
        return None

    def is_real(self, mask: Tensor) -> Tensor:
        """Whether each grounding's positions exist; for a quantifier, whether any member's do.

        From a mask [..., B, N] to a shape that broadcasts to [..., B, P, L].
        """
        real = reduce(torch.logical_and, (part.is_real(mask) for part in self.parts))
        if not self.ranges_over_positions and real.shape[-2] > 1:
            real = real.any(-2, keepdim=True)
        if self.length == 1 and real.shape[-1] > 1:
            real = real.any(-1, keepdim=True)
        return real

    def atoms(self) -> Iterator["Is"]:
        """Every `Is` within the formula, from left to right."""
        for part in self.parts:
            yield from part.atoms()

    def __invert__(self) -> "Formula":
        return Not(self)

    def __and__(self, other: "Formula") -> "Formula":
        return And(self, other)

    def __or__(self, other: "Formula") -> "Formula":
        return Or(self, other)

    def __rshift__(self, other: "Formula") -> "Formula":
        return Implies(self, other)

    def __bool__(self) -> bool:
        raise InputError("combine formulas with ~, & and |, not with `not`, `and` and `or`")


class Is(Formula):
    """The prediction at position `at` is `label`. Either may be a list, and `at` may be `EACH`.

    Attributes:
        labels: The label indices.
        positions: The fixed positions; unused with `EACH`.
        offset: The n of `at=EACH + n`, or None for fixed positions.
    """

    def __init__(self, label: Indices, at: Indices | Position = 0) -> None:
        super().__init__()
        self.offset = at.offset if isinstance(at, Position) else None
        self.labels = _indices(label, "label")
        self.positions = _indices(0 if isinstance(at, Position) else at, "at")
        both_are_lists = len(self.labels) > 1 and len(self.positions) > 1
        if both_are_lists and len(self.labels) != len(self.positions):
            raise InputError(
                f"Is() has {len(self.labels)} labels for {len(self.positions)} positions"
            )
        self.length = max(len(self.labels), len(self.positions))
        self.ranges_over_positions = self.offset is not None
        self._copies: dict[torch.device, tuple[Tensor, Tensor]] = {}

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Its positions and labels, copied to `device` once."""
        if device not in self._copies:
            self._copies[device] = self.positions.to(device), self.labels.to(device)
        return self._copies[device]

    def truth(self, valuation: Valuation) -> Tensor:
        positions, labels = self.on(valuation.device)
        if self.offset is None:
            return valuation.at(positions, labels)
        return valuation.shifted(labels, self.offset)

    def is_real(self, mask: Tensor) -> Tensor:
        if self.offset is not None:
            return mask.unsqueeze(-1)
        return mask.unsqueeze(-2)[..., self.on(mask.device)[0]]

    def atoms(self) -> Iterator["Is"]:
        yield self


def _indices(values: Indices, name: str) -> Tensor:
    try:
        indices = torch.atleast_1d(torch.as_tensor(values)).cpu()
    except (TypeError, ValueError, RuntimeError):
        indices = torch.empty(0)
    if indices.dim() != 1 or indices.is_floating_point() or not len(indices) or indices.min() < 0:
        raise InputError(
            f"`{name}` must be an index from 0 or a list of them, found {values!r:.100}"
        )
    return indices.long()


class Not(Formula):
    """The formula does not hold. `~a` is the same."""

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)

    def truth(self, valuation: Valuation) -> Tensor:
        return valuation.logic.neg(self.parts[0].truth(valuation))


class _Binary(Formula):
    def __init__(self, left: Formula, right: Formula) -> None:
        super().__init__(left, right)

    def _operands(self, valuation: Valuation) -> tuple[Tensor, Tensor]:
        return self.parts[0].truth(valuation), self.parts[1].truth(valuation)


class And(_Binary):
    """Both formulas hold. `a & b` is the same."""

    def truth(self, valuation: Valuation) -> Tensor:
        return valuation.logic.conj(*self._operands(valuation))


class Or(_Binary):
    """At least one of the two formulas holds. `a | b` is the same."""

    def truth(self, valuation: Valuation) -> Tensor:
        return valuation.logic.disj(*self._operands(valuation))


class Implies(_Binary):
    """If the left formula holds, so does the right. `a >> b` is the same; `a` is the premise."""

    def truth(self, valuation: Valuation) -> Tensor:
        return valuation.logic.implies(*self._operands(valuation))

    def premise(self) -> Formula:
        return self.parts[0]


class Iff(_Binary):
    """`(a >> b) & (b >> a)`. Its premise is that either side holds."""

    def truth(self, valuation: Valuation) -> Tensor:
        logic, (a, b) = valuation.logic, self._operands(valuation)
        return logic.conj(logic.implies(a, b), logic.implies(b, a))

    def premise(self) -> Formula:
        return Or(*self.parts)

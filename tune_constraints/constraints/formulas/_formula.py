"""Formulas over predicted labels, and the positions that their atoms read.

A formula stands for many groundings at once, along two axes. `EACH` ranges over the positions of an
example. Lists of labels or positions range together, entry by entry, over one index:

    Is([CAT, DOG], at=EACH) >> ~Is([DOG, CAT], at=EACH + 1)     # no cat beside a dog
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor

from tune_constraints.constraints._heads import Head
from tune_constraints.constraints.logics._situated import BatchValuation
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


class Given:
    """A position that each example gives for itself, in `Is(label, at=Given("subject"))`.

    A negative entry means that there is none, and the grounding then does not count.

    Args:
        name: A column of the batch that holds positions: integers, [B] or [B, M].
        at: Which of its M entries to read. It may be a list, or `EACH` for all of them.

    Attributes:
        name: As given.
        entries: The fixed entries, or None for `EACH`.
    """

    def __init__(self, name: str, at: Indices | Position = 0) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"expected the name of a column of the batch, found {name!r:.100}")
        if isinstance(at, Position) and at.offset:
            raise InputError(f"{name!r} can be read at EACH, but not beside it; shift the column")
        self.name = name
        self.entries = None if isinstance(at, Position) else as_indices(at, "at")
        self._copies: dict[torch.device, Tensor] = {}

    def _read(self, valuation: Valuation) -> Tensor:
        """[B, P, L]."""
        assert isinstance(valuation, BatchValuation)
        if self.entries is not None and valuation.device not in self._copies:
            self._copies[valuation.device] = self.entries.to(valuation.device)
        return valuation.values(self.name, self._copies.get(valuation.device))


def as_indices(values: Any, name: str) -> Tensor:
    """The argument `name` as a vector of indices."""
    try:
        indices = torch.atleast_1d(torch.as_tensor(values)).cpu()
    except (TypeError, ValueError, RuntimeError):
        indices = torch.empty(0)
    if indices.dim() != 1 or indices.is_floating_point() or not len(indices) or indices.min() < 0:
        raise InputError(
            f"`{name}` must be an index from 0 or a list of them, found {values!r:.100}"
        )
    return indices.long()


def common_length(atom: str, labels: Tensor, positions: Tensor | None) -> int:
    """The length of an atom's lists, which range together. `positions` is None for `EACH`."""
    count = 1 if positions is None else len(positions)
    if len(labels) > 1 and count > 1 and len(labels) != count:
        kind = "labels" if atom == "Is" else "values"
        raise InputError(f"{atom}() has {len(labels)} {kind} for {count} positions")
    return max(len(labels), count)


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
        # Whether it reads the batch or ranges over a head, and so needs a `BatchValuation`.
        self._needs_batch: bool = any(part._needs_batch for part in parts)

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
        return self._real_from(part.is_real(mask) for part in self.parts)

    def _real_in(self, valuation: Valuation) -> Tensor:
        """`is_real`, also where that depends on the batch. The valuation must have a mask."""
        if self._needs_batch:
            return self._real_from(part._real_in(valuation) for part in self.parts)
        assert valuation.mask is not None
        return self.is_real(valuation.mask)

    def _real_from(self, parts: Iterable[Tensor]) -> Tensor:
        real = reduce(torch.logical_and, parts)
        if not self.ranges_over_positions and real.shape[-2] > 1:
            real = real.any(-2, keepdim=True)
        if self.length == 1 and real.shape[-1] > 1:
            real = real.any(-1, keepdim=True)
        return real

    def atoms(self) -> Iterator["Is"]:
        """Every `Is` within the formula, from left to right."""
        for part in self.parts:
            yield from part.atoms()

    def _givens(self) -> Iterator[Given]:
        """Every reading of the batch within the formula."""
        for part in self.parts:
            yield from part._givens()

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
    """The prediction at position `at` is `label`. Either may be a list.

    Args:
        label: A label's index, or with a `head` also its name.
        at: A position, `EACH`, or one that is `Given` for each example.
        head: For an output with `Heads`, the one whose labels and positions these are.

    Attributes:
        labels: The label indices.
        positions: The fixed positions, as columns of the whole output; unused with `EACH` and
            `Given`.
        offset: The n of `at=EACH + n`, or None.
        given: `at` if it is `Given`, or None.
        head: As given.
    """

    def __init__(
        self,
        label: Indices | str | Sequence[str],
        at: Indices | Position | Given = 0,
        head: Head | None = None,
    ) -> None:
        super().__init__()
        if head is not None and not isinstance(head, Head):
            raise InputError(f"`head` must be one of `Heads`, as heads[NAME], found {head!r:.100}")
        self.head = head
        self.offset = at.offset if isinstance(at, Position) else None
        self.given = at if isinstance(at, Given) else None
        self.labels = as_indices(label, "label") if head is None else _labels_of(head, label)
        self.positions = as_indices(0 if isinstance(at, Position | Given) else at, "at")
        if head is not None and self.is_fixed:
            self.positions = _columns_of(head, self.positions)
        places = self.positions if self.given is None else self.given.entries
        self.length = common_length("Is", self.labels, places)
        self.ranges_over_positions = self.offset is not None or places is None
        self._needs_batch = not self.is_fixed and (head is not None or self.given is not None)
        self._copies: dict[torch.device, tuple[Tensor, Tensor]] = {}

    @property
    def is_fixed(self) -> bool:
        """Whether it reads the same `positions` of every example."""
        return self.offset is None and self.given is None

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Its positions and labels, copied to `device` once."""
        if device not in self._copies:
            self._copies[device] = self.positions.to(device), self.labels.to(device)
        return self._copies[device]

    def truth(self, valuation: Valuation) -> Tensor:
        positions, labels = self.on(valuation.device)
        if self._needs_batch:
            assert isinstance(valuation, BatchValuation)
            if self.given is not None:
                return valuation.gathered(self._given_columns(valuation), labels)
            assert self.head is not None
            valuation = valuation.within(self.head)
        if self.offset is None:
            return valuation.at(positions, labels)
        return valuation.shifted(labels, self.offset)

    def is_real(self, mask: Tensor) -> Tensor:
        if self.offset is not None:
            return mask.unsqueeze(-1)
        return mask.unsqueeze(-2)[..., self.on(mask.device)[0]]

    def atoms(self) -> Iterator["Is"]:
        yield self

    def _givens(self) -> Iterator[Given]:
        if self.given is not None:
            yield self.given

    def _real_in(self, valuation: Valuation) -> Tensor:
        if self._needs_batch:
            assert isinstance(valuation, BatchValuation)
            if self.given is not None:
                return valuation.exist(self._given_columns(valuation))
            assert self.head is not None
            valuation = valuation.within(self.head)
        assert valuation.mask is not None
        return self.is_real(valuation.mask)

    def _given_columns(self, valuation: BatchValuation) -> Tensor:
        assert self.given is not None
        return valuation.to_columns(self.given._read(valuation), self.head)


def _labels_of(head: Head, given: Any) -> Tensor:
    given = [given] if isinstance(given, str) else given
    if isinstance(given, Sequence):
        given = [head.index(label) if isinstance(label, str) else label for label in given]
    labels = as_indices(given, "label")
    if labels.max() >= len(head.labels):
        last, highest = len(head.labels) - 1, int(labels.max())
        raise InputError(f"head {head.name!r} has the labels 0 to {last}, found {highest}")
    return labels


def _columns_of(head: Head, positions: Tensor) -> Tensor:
    if head.positions is not None and positions.max() >= head.positions:
        last, highest = head.positions - 1, int(positions.max())
        raise InputError(f"head {head.name!r} has the positions 0 to {last}, found {highest}")
    return head.start + head.step * positions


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

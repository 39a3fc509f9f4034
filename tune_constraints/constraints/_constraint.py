"""The two kinds of constraint: rules and programs."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from tune_constraints.constraints._output import PADDING, Batch, Factorised
from tune_constraints.constraints.formulas._blame import positions_read
from tune_constraints.constraints.formulas._formula import Formula
from tune_constraints.constraints.logics._valuation import HardValuation, SoftValuation, Valuation
from tune_constraints.core import InputError

Degree = Callable[[Batch, Tensor], Tensor]


class Solver(ABC):
    """Exact inference under one rule, for outputs too many to enumerate."""

    @abstractmethod
    def log_probability(self, output: Factorised) -> Tensor:
        """log P(the rule holds), [B], with its gradient."""

    @abstractmethod
    def decode(self, output: Factorised) -> Tensor:
        """The most probable labels that obey the rule: [B, N], with -1 on padding."""


class Constraint:
    """Something that outputs must obey: the base class of `Rule` and `Program`.

    Attributes:
        name: What messages call it.
        group: The name of the group that it is judged in. By default that is its own name.
    """

    def __init__(self, name: str, group: str | None, degree: Degree | None) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"a constraint's first argument is its name, found {name!r:.100}")
        self.name, self.group, self._degree = name, group or name, degree

    @property
    def has_own_degree(self) -> bool:
        """Whether it was given a `degree` function."""
        return self._degree is not None

    def own_degree(self, batch: Batch, labels: Tensor) -> Tensor:
        """Call its `degree` function on labels [K, B, N], and check the result's shape: [K, B]."""
        assert self._degree is not None
        degree = self._degree(batch, labels)
        if not isinstance(degree, Tensor) or degree.shape != labels.shape[:-1]:
            found = list(degree.shape) if isinstance(degree, Tensor) else type(degree).__name__
            raise InputError(
                f"the degree of {self.name!r} must have shape [draws, batch] = "
                f"{list(labels.shape[:-1])}, found {found}"
            )
        return degree.detach().float()


class Program(Constraint):
    """A constraint written as a batched function. It can express anything, but has no soft form.

    Args:
        name: What messages call it.
        degree: Takes the batch and decoded labels [K, B, N] (-1 on padding), and returns how far
            each output is from obeying: [K, B], at least 0, where 0 means satisfied.
        group: The group that it is judged in. By default it is a group of its own.
    """

    def __init__(self, name: str, degree: Degree, *, group: str | None = None) -> None:
        super().__init__(name, group, degree)


class Rule(Constraint):
    """A constraint written as a formula, every grounding of which must hold.

    A grounding is one instance of the formula: one position for `EACH`, and one entry of its lists.

    Args:
        name: What messages call it.
        formula: What must hold, such as `Is(0, at=0) >> Is(0, at=1)`.
        group: The group that it is judged in. By default it is a group of its own.
        degree: As for a `Program`; it replaces the default degree in the `real` loss.
        solver: A dynamic programme for the `exact` loss and for enforced decoding.

    Attributes:
        formula: The formula, as given.
        solver: The solver, or None.
        positions: The fixed positions that the formula names, in order.
        reads_everything: Whether the formula has `EACH`, and so reads every position.
    """

    def __init__(
        self,
        name: str,
        formula: Formula,
        *,
        group: str | None = None,
        degree: Degree | None = None,
        solver: Solver | None = None,
    ) -> None:
        super().__init__(name, group, degree)
        if not isinstance(formula, Formula):
            raise InputError(f"rule {name!r} needs a formula, found {formula!r:.100}")
        self.formula, self.solver = formula, solver
        atoms = list(formula.atoms())
        fixed = [atom.positions for atom in atoms if atom.offset is None]
        self.reads_everything = len(fixed) < len(atoms)
        self.positions: list[int] = torch.cat(fixed).unique().tolist() if fixed else []
        self._last_label = max(int(atom.labels.max()) for atom in atoms)

    def check(self, output: Factorised) -> None:
        """Refuse an output that lacks a position or a label that the rule names."""
        _, positions, labels = output.logits.shape
        least_positions, least_labels = max(self.positions, default=0) + 1, self._last_label + 1
        if positions < least_positions or labels < least_labels:
            raise InputError(
                f"rule {self.name!r} needs logits of shape [batch, at least {least_positions}, "
                f"at least {least_labels}], found {list(output.logits.shape)}"
            )

    def violations(self, hard: HardValuation) -> Tensor:
        """Which groundings each output violates: [K, B, G]."""
        return self._counted(~self.formula.truth(hard), hard)

    def _violated(self, hard: HardValuation) -> Tensor:
        """Whether each output violates any grounding: [K, B]."""
        return self._real(~self.formula.truth(hard), hard).any((-2, -1))

    def diagnose(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Where outputs break the rule, from `labels` [B, N] on the CPU with -1 on padding.

        Returns:
            Whether each output violates it, [B]; and the positions that its violated groundings
            read, [B, N].
        """
        size = labels.shape[1]
        missing = max(0, max(self.positions, default=0) + 1 - size)
        hard = HardValuation(torch.nn.functional.pad(labels, (0, missing), value=PADDING))
        violated = self._real(~self.formula.truth(hard), hard)
        return violated.any((-2, -1)), positions_read(self.formula, violated, hard)[:, :size]

    def penalties(self, soft: SoftValuation) -> Tensor:
        """The penalty of each grounding: [B, G]."""
        return self._counted(soft.penalty(self.formula.truth(soft)), soft)

    def triggered(self, hard: HardValuation) -> Tensor:
        """Whether the premise of some grounding holds: [K, B]."""
        truth, premise = self.formula.truth(hard), self.formula.premise()
        holds = torch.ones_like(truth) if premise is None else premise.truth(hard).expand_as(truth)
        return self._counted(holds, hard).any(-1)

    def _counted(self, value: Tensor, valuation: Valuation) -> Tensor:
        """[..., B, P, L] to [..., B, G], with zero for the groundings that lie on padding."""
        return self._real(value, valuation).flatten(-2)

    def _real(self, value: Tensor, valuation: Valuation) -> Tensor:
        """`value`, made zero or false for the groundings that lie on padding."""
        if valuation.mask is None:
            return value
        return value * self.formula.is_real(valuation.mask)

"""Tracing a formula's false groundings back to the predictions that decided them."""

import torch
from torch import Tensor

from tune_constraints.constraints.formulas._fact import Fact
from tune_constraints.constraints.formulas._formula import Formula, Is
from tune_constraints.constraints.formulas._quantifiers import AtMostOne, ForAll, _Quantifier
from tune_constraints.constraints.logics._holes import neighbours
from tune_constraints.constraints.logics._situated import BatchValuation
from tune_constraints.constraints.logics._valuation import Valuation


def positions_read(formula: Formula, chosen: Tensor, hard: Valuation) -> Tensor:
    """The positions that the `chosen` groundings [B, P, L] read: [B, N], false on padding.

    A quantifier counts as reading only the members that decide it, if some do: those that break a
    `ForAll`, or that hold in an `Exists` or an `AtMostOne`.
    """
    assert hard.mask is not None
    if isinstance(formula, Fact):
        return torch.zeros_like(hard.mask)
    if isinstance(formula, Is):
        return _atom_reads(formula, chosen, hard) & hard.mask
    if isinstance(formula, _Quantifier):
        chosen = _deciding_members(formula, chosen, hard)
    return torch.stack([positions_read(part, chosen, hard) for part in formula.parts]).any(0)


def _atom_reads(atom: Is, chosen: Tensor, hard: Valuation) -> Tensor:
    assert hard.mask is not None
    examples, size = hard.mask.shape
    if atom.given is not None:
        assert isinstance(hard, BatchValuation)
        both = torch.broadcast_tensors(chosen, atom._given_columns(hard))
        entries, positions = (tensor.flatten(1) for tensor in both)
    elif atom.offset is None:
        entries, positions = torch.broadcast_tensors(chosen.any(-2), atom.positions)
    else:
        mask = atom._real_in(hard).squeeze(-1)
        entries, positions = chosen.any(-1) & mask, neighbours(mask, atom.offset)
        if isinstance(hard, BatchValuation):
            positions = hard.to_columns(positions, atom.head)
    counts = torch.zeros(examples, size + 1, dtype=torch.long)  # The last is beyond either end.
    return counts.scatter_add_(1, positions, entries.long())[:, :size] > 0


def _deciding_members(formula: _Quantifier, chosen: Tensor, hard: Valuation) -> Tensor:
    inner, axis = formula.parts[0], -2 if formula.over == "position" else -1
    holds, real = inner.truth(hard), inner._real_in(hard)
    deciding = (~holds if isinstance(formula, ForAll) else holds) & real
    if not isinstance(formula, AtMostOne):
        deciding = torch.where(deciding.any(axis, keepdim=True), deciding, real)
    return chosen.any(axis, keepdim=True) & deciding

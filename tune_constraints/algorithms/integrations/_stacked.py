"""Running the integrations of a cohort's trials together, over a first axis of trials.

Each built-in class is written so that its options and its state may have that axis. So the trials
of one class share one instance of it, and a step's operations do not grow with the trials.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tune_constraints.algorithms._base import Term
from tune_constraints.algorithms.integrations._base import (
    GradientIntegration,
    Integration,
    WeightedSum,
    total_loss,
)
from tune_constraints.algorithms.integrations._flat import gradients
from tune_constraints.devices._tensors import gather_rows, scatter_rows


class StackedIntegrations(Integration):
    """Its losses are [M], and its parameters [M, ...].

    The first backward pass gives a weighted sum its whole update, and a `GradientIntegration` its
    g_sup. A second, if there is any of those, gives g_con.

    Args:
        integrations: Built-in ones, sorted by `order`.
    """

    def __init__(self, integrations: Sequence[Integration], device: torch.device) -> None:
        super().__init__()
        self._integrations, self._device = integrations, device
        self._classes: list[tuple[slice, Any]] = []
        for cls, group in groupby(integrations, type):
            members, stacked = list(group), cls()
            options = {
                name: torch.tensor([getattr(member.options, name) for member in members]).to(device)
                for name in members[0].Options.model_fields
            }
            stacked.options = SimpleNamespace(**options)
            start = self._classes[-1][0].stop if self._classes else 0
            self._classes.append((slice(start, start + len(members)), stacked))
        self._n_sums = sum(isinstance(member, WeightedSum) for member in integrations)
        # g_sup and g_con, a row for each trial. New memory of this size costs more than its use.
        self._flat: Tensor | None = None
        self._has_g_con = False

    @staticmethod
    def order(integration: Integration) -> tuple[bool, str]:
        """The weighted sums come first, and each class's trials lie together."""
        return isinstance(integration, GradientIntegration), integration.name

    def accumulate(
        self, supervised: Tensor, terms: Mapping[str, Term], parameters: Sequence[Tensor]
    ) -> None:
        totals = [
            stacked._total(supervised[rows], _rows_of(terms, rows))
            if isinstance(stacked, WeightedSum)
            else supervised[rows]
            for rows, stacked in self._classes
        ]
        needs_g_con = self._n_sums < len(supervised)
        torch.cat(totals).sum().backward(retain_graph=needs_g_con)
        if needs_g_con:
            loss = total_loss(_rows_of(terms, slice(self._n_sums, None))).sum()
            con_gradients = gradients(loss, parameters, keep_graph=False)
            for parameter, gradient in zip(parameters, con_gradients, strict=True):
                if gradient is not None and parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            self._flatten(con_gradients, parameters, 1, add=self._has_g_con)
            self._has_g_con = True

    def finish(self, parameters: Sequence[Tensor]) -> None:
        grads = [parameter.grad for parameter in parameters]
        if self._has_g_con:
            self._flatten(grads, parameters, 0)
            self._has_g_con = False
        sizes = [parameter.shape[1:].numel() for parameter in parameters]
        for rows, stacked in self._classes:
            if isinstance(stacked, WeightedSum):
                stacked.finish(parameters)
                continue
            assert self._flat is not None
            g_sup, g_con = self._flat[:, rows.start - self._n_sums : rows.stop - self._n_sums]
            update = stacked._combine(g_sup, g_con, in_place=True)
            for grad, part in zip(grads, update.split(sizes, 1), strict=True):
                if grad is not None:
                    grad[rows].view_as(part).copy_(part)

    def gather(self) -> None:
        """Copy in the state of each trial's integration."""
        for _, stacked, trials in self._states():
            gather_rows(stacked, trials, self._device)

    def scatter(self, devices: Sequence[torch.device]) -> None:
        """Give each trial's integration its state back, on that trial's device."""
        for rows, stacked, trials in self._states():
            scatter_rows(stacked, trials, devices[rows])

    def _state_tensors(self) -> list[dict[str, Tensor]]:
        return [state for _, stacked in self._classes for state in stacked._state_tensors()]

    def _states(self) -> Iterator[tuple[slice, dict[str, Tensor], list[dict[str, Tensor]]]]:
        for rows, stacked in self._classes:
            trials = [integration._state_tensors() for integration in self._integrations[rows]]
            for state, *trial_states in zip(stacked._state_tensors(), *trials, strict=True):
                yield rows, state, trial_states

    def _flatten(
        self,
        grads: Sequence[Tensor | None],
        parameters: Sequence[Tensor],
        side: int,
        add: bool = False,
    ) -> None:
        """Put the gradient of each trial that has a `GradientIntegration` in its row."""
        sizes, count = [p.shape[1:].numel() for p in parameters], len(parameters[0]) - self._n_sums
        if self._flat is None:
            self._flat = parameters[0].new_zeros(2, count, sum(sizes))
        for grad, part in zip(grads, self._flat[side].split(sizes, 1), strict=True):
            if grad is not None:
                (part.add_ if add else part.copy_)(grad[self._n_sums :].reshape(count, -1))
            elif not add:
                part.zero_()


def _rows_of(terms: Mapping[str, Term], rows: slice) -> dict[str, Term]:
    return {name: Term(loss[rows], violation[rows]) for name, (loss, violation) in terms.items()}

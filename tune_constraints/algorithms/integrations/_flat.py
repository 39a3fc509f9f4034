"""Converting between the parameters' `grad` and one flat vector, as `loss.backward()` would."""

from collections.abc import Sequence

import torch
from torch import Tensor


def gradients(
    loss: Tensor, parameters: Sequence[Tensor], *, keep_graph: bool
) -> list[Tensor | None]:
    """Each parameter's gradient, or None if `loss` does not use it. Its `grad` stays as it is.

    This goes through `backward`, because `torch.autograd.grad` cannot see into a reentrant
    checkpoint.
    """
    if not loss.requires_grad:
        return [None] * len(parameters)
    earlier = [parameter.grad for parameter in parameters]
    try:
        for parameter in parameters:
            parameter.grad = None
        loss.backward(retain_graph=keep_graph)
        return [parameter.grad for parameter in parameters]
    finally:
        for parameter, grad in zip(parameters, earlier, strict=True):
            parameter.grad = grad


def flatten(parts: Sequence[Tensor | None], parameters: Sequence[Tensor]) -> Tensor:
    """One vector, with zeros for each part that is None."""
    dense = [
        torch.zeros_like(parameter) if part is None else part.to_dense()
        for part, parameter in zip(parts, parameters, strict=True)
    ]
    return torch.cat([part.reshape(-1) for part in dense])


def add_to_grad(parameter: Tensor, flat: Tensor) -> None:
    """A new `grad` has the parameter's layout in memory, which fused optimisers rely on."""
    update = flat.view_as(parameter).to(parameter.dtype)
    if update.stride() != parameter.stride():
        update = torch.empty_like(parameter).copy_(update)
    if parameter.grad is None:
        parameter.grad = update
    elif parameter.grad.is_sparse:
        parameter.grad = update + parameter.grad
    else:
        parameter.grad.add_(update)

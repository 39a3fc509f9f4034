"""The three soft logics, on truth values in [0, 1]."""

import torch
from torch import Tensor

from tune_constraints.constraints.logics._logic import Logic


class Fuzzy(Logic):
    def neg(self, a: Tensor) -> Tensor:
        return 1 - a

    def true_like(self, a: Tensor) -> Tensor:
        return torch.ones_like(a)


class Godel(Fuzzy):
    def conj(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.minimum(a, b)

    def disj(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.maximum(a, b)

    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(a <= b, 1.0, b)

    def scan(self, a: Tensor, dim: int) -> Tensor:
        return a.cummin(dim).values


class Product(Fuzzy):
    def conj(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        # min(1, b / a). The floor keeps the gradient, which has a^2 below the line, finite.
        return 1 - (a - b).relu() / a.clamp_min(1e-15)

    def scan(self, a: Tensor, dim: int) -> Tensor:
        # The gradient of `cumprod` makes a GPU wait for the host while it looks for zeros.
        return a.clamp_min(1e-30).log().cumsum(dim).exp()


class Lukasiewicz(Fuzzy):
    def conj(self, a: Tensor, b: Tensor) -> Tensor:
        return (a + b - 1).relu()

    def scan(self, a: Tensor, dim: int) -> Tensor:
        return (1 - (1 - a).cumsum(dim)).relu()

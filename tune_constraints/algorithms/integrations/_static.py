from collections.abc import Mapping

from torch import Tensor

from tune_constraints.algorithms._base import Term
from tune_constraints.algorithms.integrations._base import Weighted, WeightedSum, total_loss
from tune_constraints.devices._tensors import add_scaled


class Static(WeightedSum[Weighted]):
    """g_sup + lambda g_con, in one backward pass. Lambda is `weight`."""

    name = "static"
    Options = Weighted

    def _total(self, supervised: Tensor, terms: Mapping[str, Term]) -> Tensor:
        if not terms:
            return supervised
        return add_scaled(supervised, total_loss(terms), self.options.weight)

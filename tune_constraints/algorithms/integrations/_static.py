from collections.abc import Mapping, Sequence

from torch import Tensor

from tune_constraints.algorithms._base import Term
from tune_constraints.algorithms.integrations._base import Integration, Weighted, total_loss


class Static(Integration[Weighted]):
    """g_sup + lambda g_con, in one backward pass. Lambda is `weight`."""

    name = "static"
    reads_gradients = False
    Options = Weighted

    def accumulate(
        self, supervised: Tensor, terms: Mapping[str, Term], parameters: Sequence[Tensor]
    ) -> None:
        supervised.add(total_loss(terms), alpha=self.options.weight).backward()

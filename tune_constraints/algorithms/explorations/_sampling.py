import torch
from pydantic import Field

from tune_constraints.algorithms.explorations._base import Exploration
from tune_constraints.constraints import Draws, Output
from tune_constraints.core import Settings


class Sampling(Exploration["Sampling.Options"]):
    """`samples` independent draws from the model. Song and Lee use 1, 5 and 10."""

    name = "sampling"

    class Options(Settings):
        """`samples` is the number of draws for each example."""

        samples: int = Field(10, ge=1, le=100_000)

    def explore(self, output: Output, generator: torch.Generator | None = None) -> Draws:
        return output.sample(self.options.samples, generator)

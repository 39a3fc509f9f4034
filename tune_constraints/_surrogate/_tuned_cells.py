"""What every cell would score once tuned, as joint draws from a surface."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tune_constraints._records import AXES, Cell, Params
from tune_constraints._surrogate._surface import Surface, one_thread

_SHORTLIST = 320  # Configurations in all. Drawing them jointly takes time with the cube of this.
_JITTER = 1e-6


class TunedCells:
    """Draws of the surface at each cell's most promising candidates.

    Shapes: D draws, C cells, and K candidates of each on the shortlist.

    Args:
        candidates: Equally many configurations for each cell.

    Attributes:
        shortlist: The C * K configurations, cell by cell.
        levels: [D, C, K], the draws.
    """

    def __init__(
        self,
        surface: Surface,
        candidates: Sequence[Sequence[Params]],
        draws: int,
        generator: np.random.Generator,
    ) -> None:
        self._surface = surface
        cells, each = len(candidates), len(candidates[0])
        flat = [params for own in candidates for params in own]
        points = surface.coordinates.of(flat)
        mean, deviation = surface.marginal(points)
        order = np.argsort(-(mean + deviation).reshape(cells, each), kind="stable")
        kept = order[:, : max(2, _SHORTLIST // cells)] + each * np.arange(cells)[:, None]
        self.shortlist = [flat[at] for at in kept.ravel()]
        self._mean, self._covariance = surface.joint(points[kept.ravel()])
        with one_thread():
            root = np.linalg.cholesky(self._covariance + _JITTER * np.eye(kept.size))
            scatter = generator.standard_normal((draws, kept.size)) @ root.T
        self.levels = (self._mean + scatter).reshape(draws, *kept.shape)

    def as_chosen(self) -> np.ndarray:
        """[D, C]: the level of the candidate that looks best before the draw."""
        chosen = self._mean.reshape(self.levels.shape[1:]).argmax(1)
        return self.levels[:, np.arange(len(chosen)), chosen]

    def at_best(self) -> np.ndarray:
        """[D, C]: the level of whichever candidate is best in the draw."""
        return self.levels.max(2)

    def information(self, groups: Sequence[np.ndarray], k: int) -> np.ndarray:
        """[C * K]: how much a trial of each candidate would lower the top-k means' variances.

        A group's top-k mean is taken as a weighted mean of the candidates, each weighted by how
        often it counts toward it in the draws. Observing one then explains covariance^2 / variance.
        """
        best, level, each = self.levels.argmax(2), self.at_best(), self.levels.shape[2]
        weights = np.zeros((len(groups), len(self.shortlist)))
        for row, members in zip(weights, groups, strict=True):
            top = members[np.argsort(-level[:, members])[:, :k]]
            counted = top * each + np.take_along_axis(best, top, 1)
            row += np.bincount(counted.ravel(), minlength=len(row)) / counted.size
        with one_thread():
            explained = ((weights @ self._covariance) ** 2).sum(0)
        return explained / (np.diag(self._covariance) + self._surface.noise)


def axis_groups(cells: Sequence[Cell]) -> dict[tuple[str, str], np.ndarray]:
    """For each axis and value, the positions of the cells that have it."""
    members = defaultdict(list)
    for axis in AXES:
        for position, cell in enumerate(cells):
            members[axis, cell.values()[axis]].append(position)
    return {key: np.array(positions) for key, positions in members.items()}

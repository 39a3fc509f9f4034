"""A Gaussian process of a validation figure, on scikit-learn.

The constants were chosen on the SNLI, STE and SNIPS tables in `benchmarks/tables`.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tune_constraints._records import Params
from tune_constraints._surrogate._coordinates import Coordinates

MIN_OBSERVATIONS = 6
"""With fewer, the process would only repeat what was assumed."""

# Time grows with the cube of the observations, so beyond these counts they are sampled.
_MOST_TO_CONDITION_ON = 1000
_MOST_TO_FIT_KERNEL = 150
_ALWAYS_KEPT = 0.1  # The share of such a sample that is the best observations.

# Variances, in units of the variance of the levels.
_NOISE = 0.05
_LEAST_NOISE = 0.02
_FORECAST_NOISE = 0.2

# Deviations of the priors on the logarithms of the kernel's parameters.
_AMPLITUDE_SPREAD = 0.7
_LENGTH_SPREAD = 0.5
_NOISE_SPREAD = 1.0

_LEAST_SPAN = 1e-3  # From the median figure to the best, for when they are equal.
_POOR_LEVEL = -0.5


class Shape(NamedTuple):
    """How a figure in [0, 1] is modelled.

    Attributes:
        margin: The ceiling's height above the best figure, as a share of that figure's distance
            from the median. The smaller it is, the more the good figures are spread.
        cliff_noise: The extra noise of a poor trial, times its squared distance below
            `_POOR_LEVEL`. It keeps a collapse from dragging down the good configurations beside it.
    """

    margin: float
    cliff_noise: float


SCORE = Shape(margin=0.3, cliff_noise=0.5)
PERFORMANCE = Shape(margin=1.0, cliff_noise=1.0)
SATISFACTION = Shape(margin=100.0, cliff_noise=0.0)  # Linear, as it rises smoothly with lambda.


class Observation(NamedTuple):
    """A trial's final figure, which is a forecast if it was pruned."""

    params: Params
    figure: float
    is_forecast: bool = False


class Surface:
    """A figure at any configuration, with its uncertainty.

    The best configurations often lie next to ones that collapse, and differ from one another by a
    hundredth of that cliff. So the process models a *level*, -log(ceiling - figure), which spreads
    the good figures and squeezes the bad.

    Args:
        kernel: That of an earlier surface on the same coordinates, to save fitting one.

    Attributes:
        noise: The variance of one trial's level that its configuration does not explain.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        observations: Sequence[Observation],
        shape: Shape = SCORE,
        kernel: Any = None,
    ) -> None:
        self.coordinates, self._shape = coordinates, shape
        kept = _at_most(observations, _MOST_TO_CONDITION_ON)
        figures = np.array([each.figure for each in kept])
        margin = shape.margin * max(figures.max() - np.median(figures), _LEAST_SPAN)
        self._ceiling = figures.max() + margin
        raw = -np.log(self._ceiling - figures)
        self._centre, self._spread = raw.mean(), raw.std() or 1.0
        if kernel is None:
            few = self._arrays(_at_most(kept, _MOST_TO_FIT_KERNEL))
            kernel = _fit(_prior_kernel(coordinates.lengths), *few, _most_probable).kernel_
        self.kernel, self.noise = kernel, kernel.k2.noise_level
        self._points, self._levels, self._extra_noise = self._arrays(kept)
        self._process = _fit(kernel, self._points, self._levels, self._extra_noise)

    def expect(self, pending: Sequence[Params]) -> None:
        """Count running trials as observed at their predicted levels, so as not to repeat them."""
        if pending:
            points = self.coordinates.of(pending)
            self._process = _fit(
                self.kernel,
                np.vstack([self._points, points]),
                np.append(self._levels, self.mean(points)),
                np.append(self._extra_noise, np.zeros(len(points))),
            )

    def mean(self, points: np.ndarray) -> np.ndarray:
        """The expected level at each point."""
        with one_thread():
            return self._process.predict(points)

    def marginal(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each point's level, without one trial's noise."""
        with one_thread():
            mean, deviation = self._process.predict(points, return_std=True)
        return mean, np.sqrt(np.maximum(deviation**2 - self.noise, 0))

    def optimistic(self, points: np.ndarray) -> np.ndarray:
        """The figure at each point, were its level one deviation above the mean."""
        mean, deviation = self.marginal(points)
        return self.figure(mean + deviation)

    def joint(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of the points' levels, without one trial's noise."""
        with one_thread():
            mean, covariance = self._process.predict(points, return_cov=True)
        return mean, covariance - self.noise * np.eye(len(points))

    def figure(self, levels: np.ndarray) -> np.ndarray:
        """The figures that `levels` stand for."""
        return np.clip(self._ceiling - np.exp(-(levels * self._spread + self._centre)), 0, 1)

    def _arrays(
        self, observations: Sequence[Observation]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        configurations, figures, are_forecasts = zip(*observations, strict=True)
        levels = (-np.log(self._ceiling - np.array(figures)) - self._centre) / self._spread
        cliffs = self._shape.cliff_noise * np.maximum(_POOR_LEVEL - levels, 0) ** 2
        extra_noise = _FORECAST_NOISE * np.array(are_forecasts) + cliffs
        return self.coordinates.of(configurations), levels, extra_noise


@contextmanager
def one_thread() -> Iterator[None]:
    """These matrices are small, and the other cores belong to trials."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (the controller knows only libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _at_most(observations: Sequence[Observation], count: int) -> Sequence[Observation]:
    if len(observations) <= count:
        return observations
    ordered = sorted(observations, key=lambda each: -each.figure)
    best = int(_ALWAYS_KEPT * count)
    # Evenly through the order of figures, so that the choice does not depend on that of the rows.
    others = np.linspace(best, len(ordered) - 1, count - best).round().astype(int)
    return ordered[:best] + [ordered[at] for at in others]


def _prior_kernel(lengths: np.ndarray) -> Any:
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    return ConstantKernel() * Matern(lengths, nu=2.5) + WhiteKernel(_NOISE, (_LEAST_NOISE, 10))


def _fit(
    kernel: Any,
    points: np.ndarray,
    levels: np.ndarray,
    extra_noise: np.ndarray,
    optimiser: Callable[..., tuple[np.ndarray, float]] | None = None,
) -> Any:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor

    process = GaussianProcessRegressor(kernel, alpha=extra_noise, optimizer=optimiser)
    with one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The noise may rest on its bound.
        return process.fit(points, levels)


def _most_probable(
    misfit: Callable[[np.ndarray], tuple[float, np.ndarray]], prior: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit the kernel under normal priors. Likelihood alone overfits a few dozen trials."""
    from scipy.optimize import minimize

    spread = np.array([_AMPLITUDE_SPREAD, *[_LENGTH_SPREAD] * (len(prior) - 2), _NOISE_SPREAD])

    def penalised(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = misfit(parameters)
        distance = (parameters - prior) / spread
        return value + distance @ distance / 2, gradient + distance / spread

    options = {"maxiter": 25, "ftol": 1e-4}
    found = minimize(penalised, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x, found.fun

"""A Gaussian process of the validation score, on scikit-learn.

The constants were chosen on the SNLI and STE tables in `benchmarks/tables`.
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

_CEILING_MARGIN = 0.3  # Above the best score, as a share of its distance from the median.
_LEAST_MARGIN = 3e-4


class Observation(NamedTuple):
    """A trial's final score, which is a forecast if it was pruned and 0 if it diverged."""

    params: Params
    score: float
    is_forecast: bool = False


class Surface:
    """The score at any configuration, with its uncertainty.

    The best configurations often lie next to ones that collapse, and differ from one another by a
    hundredth of that cliff. So the process models a *level*, -log(ceiling - score), which spreads
    the good scores and squeezes the bad.

    Args:
        kernel: That of an earlier surface on the same coordinates, to save fitting one.

    Attributes:
        noise: The variance of one trial's level that its configuration does not explain.
    """

    def __init__(
        self, coordinates: Coordinates, observations: Sequence[Observation], kernel: Any = None
    ) -> None:
        self.coordinates = coordinates
        kept = _at_most(observations, _MOST_TO_CONDITION_ON)
        scores = np.array([each.score for each in kept])
        margin = max(_CEILING_MARGIN * (scores.max() - np.median(scores)), _LEAST_MARGIN)
        self._ceiling = scores.max() + margin
        raw = -np.log(self._ceiling - scores)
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

    def joint(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of the points' levels, without one trial's noise."""
        with one_thread():
            mean, covariance = self._process.predict(points, return_cov=True)
        return mean, covariance - self.noise * np.eye(len(points))

    def score(self, levels: np.ndarray) -> np.ndarray:
        """The scores that `levels` stand for."""
        return np.clip(self._ceiling - np.exp(-(levels * self._spread + self._centre)), 0, 1)

    def _arrays(
        self, observations: Sequence[Observation]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        configurations, scores, are_forecasts = zip(*observations, strict=True)
        levels = (-np.log(self._ceiling - np.array(scores)) - self._centre) / self._spread
        return (
            self.coordinates.of(configurations),
            levels,
            _FORECAST_NOISE * np.array(are_forecasts),
        )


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
    ordered = sorted(observations, key=lambda each: -each.score)
    best = int(_ALWAYS_KEPT * count)
    # Evenly through the order of scores, so that the choice does not depend on that of the rows.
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

"""Scaling features by the training set's statistics."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

# Rows at a time, so that no float64 copy of all the features is made.
_CHUNK = 8192
_CONSTANT_BELOW = 1e-6


@dataclass(frozen=True)
class Standardiser:
    """Each feature's `mean` and standard deviation `scale`, both float32 [D]."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        """Measure `features` [N, D] over N. A constant feature is centred and not scaled."""
        if features.ndim != 2 or not len(features):
            raise ValueError(f"expected features of shape [N, D], N > 0, found {features.shape}")
        mean = features.mean(axis=0, dtype=np.float64)
        chunks = (features[at : at + _CHUNK] for at in range(0, len(features), _CHUNK))
        squares = sum(np.square(chunk - mean).sum(axis=0) for chunk in chunks)
        deviation = np.sqrt(squares / len(features))
        scale = np.where(deviation < _CONSTANT_BELOW, 1, deviation)
        return cls(mean.astype(np.float32), scale.astype(np.float32))

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Return (features - mean) / scale as a new float32 array [..., D]."""
        centred = np.subtract(features, self.mean, dtype=np.float32)
        centred /= self.scale
        return centred

    def to_json(self) -> dict[str, list[float]]:
        """Plain values for `json.dumps`, from which `from_json` restores this exactly."""
        return {"mean": self.mean.tolist(), "scale": self.scale.tolist()}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return cls(np.array(values["mean"], np.float32), np.array(values["scale"], np.float32))

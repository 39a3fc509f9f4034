"""A frozen backbone, whose features are computed once and standardised, so trials train a head."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np

from tune_constraints.core import InputError, LoadContext
from tune_constraints.models._encoder import Encoder
from tune_constraints.models._prepared import Prepared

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


@dataclass(frozen=True)
class FrozenBackbone:
    """A pretrained model that runs once, in `Task.load`, so that trials train only a head.

    Its table is `features`, float32 [rows, D], standardised by the training rows. Creating a
    backbone opens nothing.

    Attributes:
        name: The model's name on the hub, or its folder.
        revision: A branch, tag or commit on the hub.
        layer: 0 is the embeddings, 1 the first layer and -1 the last.
        pooling: The mean over a text's or a word's tokens, or "cls" for the first of them.
        max_length: The most tokens in one input. The default is the model's own limit.
        words: Whether the inputs are lists of words, with a row for each word. Otherwise they are
            texts or pairs of texts, with a row for each.
    """

    name: str
    _: KW_ONLY
    revision: str | None = None
    layer: int = -1
    pooling: Literal["mean", "cls"] = "mean"
    max_length: int | None = None
    words: bool = False

    def prepare(
        self, inputs: Sequence[Any], context: LoadContext, *, train: slice | np.ndarray
    ) -> Prepared:
        """Encode the inputs of all the splits. `train` picks the table's training rows.

        The result's `info["width"]` is D.
        """
        if not context.encodes:
            rows = sum(map(len, inputs)) if self.words else len(inputs)
            return Prepared({"features": np.zeros((rows, 1), np.float32)}, {"width": 1}, "")
        encoder = self._encoder(self.revision)
        features = self._encode(encoder, inputs, context)
        standardiser = Standardiser.fit(features[train])
        info = {
            "width": encoder.width,
            "revision": encoder.revision,
            "encoder_identity": encoder.identity,
            "standardiser": standardiser.to_json(),
        }
        return Prepared({"features": standardiser.apply(features)}, info, encoder.identity)

    def table(
        self, inputs: Sequence[Any], info: Mapping[str, Any], context: LoadContext
    ) -> dict[str, np.ndarray]:
        """The table of new inputs, for `Task.read_inputs`, scaled as it was in training.

        Raises:
            InputError: The pretrained model is not the one that `info` came from.
        """
        encoder = self._encoder(info["revision"])
        if encoder.identity != info["encoder_identity"]:
            raise InputError(f"the encoder {self.name} has changed since this model was trained")
        standardiser = Standardiser.from_json(info["standardiser"])
        return {"features": standardiser.apply(self._encode(encoder, inputs, context))}

    def _encoder(self, revision: str | None) -> Encoder:
        return Encoder(
            self.name,
            revision=revision,
            layer=self.layer,
            pooling=self.pooling,
            max_length=self.max_length,
        )

    def _encode(self, encoder: Encoder, inputs: Sequence[Any], context: LoadContext) -> np.ndarray:
        if self.words:
            return encoder.encode_words(inputs, context)[0]
        return encoder.encode(inputs, context)

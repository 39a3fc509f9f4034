"""Warning of `cls` pooling where the first token knows nothing of the rest."""

import logging

from tune_constraints.models._cache import remembered
from tune_constraints.models._digest import content_digest
from tune_constraints.models._families import is_decoder
from tune_constraints.models._hub import load_config, pin

logger = logging.getLogger(__name__)


def check_pooling(name: str, pooling: str, *, revision: str | None = None, layer: int = -1) -> None:
    """Warn if this pooling of a model's `layer` would give different texts the same features."""
    if pooling != "cls":
        return
    if layer == 0:
        cause = "in layer 0 (the embeddings) that token sees nothing of the rest of the text"
    elif _is_decoder(name, revision):
        cause = f"{name} is a decoder, whose first token sees nothing of the rest of the text"
    else:
        return
    logger.warning(
        "`pooling: cls` takes a text's first token, and %s. All texts that start alike get the "
        "same features; set `pooling: mean`",
        cause,
    )


def _is_decoder(name: str, revision: str | None) -> bool:
    version, commit = pin(name, revision)
    key = content_digest("is a decoder", version)
    return remembered(key, lambda: [int(is_decoder(load_config(name, commit)))], count=1) == [1]

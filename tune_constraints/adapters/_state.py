"""An algorithm's state, as the frameworks' checkpoints hold it."""

import logging
from typing import TypedDict

import torch
from torch import Tensor

from tune_constraints._records import BASELINE
from tune_constraints.algorithms import Algorithm
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)


class Saved(TypedDict):
    """Only strings and tensors, so that `torch.load` reads it with `weights_only`.

    Attributes:
        algorithm: The names of its loss, exploration and integration.
        tensors: Its `state_dict`.
    """

    algorithm: str
    tensors: dict[str, Tensor]


def save(algorithm: Algorithm | None) -> Saved:
    state = algorithm.state_dict() if algorithm else {}
    tensors = {key: value.detach().to("cpu", copy=True) for key, value in state.items()}
    return {"algorithm": _name(algorithm), "tensors": tensors}


def restore(algorithm: Algorithm | None, saved: Saved, device: torch.device) -> None:
    if saved["algorithm"] != _name(algorithm):
        raise InputError(
            f"the checkpoint was trained with {saved['algorithm']}, and the method is "
            f"{_name(algorithm)}. To change the method, load only the model's weights."
        )
    if algorithm and saved["tensors"]:
        algorithm.load_state_dict(saved["tensors"], device)


def warn_of_no_state() -> None:
    logger.warning(
        "The checkpoint holds no state of constrained training, so any lambdas and running means "
        "start from zero."
    )


def _name(algorithm: Algorithm | None) -> str:
    if algorithm is None:
        return BASELINE
    parts = algorithm.parts().values()
    return "/".join(getattr(part, "name", type(part).__name__) for part in parts)

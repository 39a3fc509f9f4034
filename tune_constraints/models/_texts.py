"""From rows of a backbone's table to a batch of whole texts."""

import torch
from torch import Tensor

from tune_constraints._devices import send
from tune_constraints.constraints import Batch

_TOKEN_ARRAYS = ("input_ids", "token_type_ids")


def text_batch(rows: Tensor, shared: Batch) -> dict[str, Tensor]:
    """Look up `rows` [B] of a backbone's table, for `Task.collate`.

    A frozen backbone gives `features` [B, D], on the device of its table. A fine-tuned one gives
    `input_ids`, `attention_mask` and, if the model takes them, `token_type_ids`, each [B, longest]
    and padded on the right.
    """
    if "features" in shared:
        table = shared["features"]
        if table.is_cuda:
            rows = send(rows, table.device)
        return {"features": table.index_select(0, rows)}
    starts, ends = shared["offsets"][rows, None], shared["offsets"][rows + 1, None]
    length = int((ends - starts).max())
    if "longest_text" in shared:
        length = min(_padded_length(length), int(shared["longest_text"]))
    places = starts + torch.arange(length)
    mask = places < ends
    places = places.where(mask, -1)  # The table's last token is padding.
    tokens = {key: shared[key][places].long() for key in _TOKEN_ARRAYS if key in shared}
    return tokens | {"attention_mask": mask.long()}


def _padded_length(length: int) -> int:
    """The next of 16, 32, 48, 64, 96, 128, 192 and so on."""
    unit = max(16, 2 ** (length - 1).bit_length() // 4)
    return -(-length // unit) * unit


def model_inputs(batch: Batch) -> dict[str, Tensor]:
    """The part of a batch that a Hugging Face model takes: `model(**model_inputs(batch))`."""
    return {key: batch[key] for key in (*_TOKEN_ARRAYS, "attention_mask") if key in batch}

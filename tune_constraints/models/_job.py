"""Running a frozen model over a shard of windows, here or on another machine."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tune_constraints.devices._gpus import GpuJob, default_device
from tune_constraints.models._tokens import Window, pad

_BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
# Models whose output is their last layer's, with no normalisation after it.
_STACKS = {
    "bert": "encoder",
    "camembert": "encoder",
    "distilbert": "transformer",
    "electra": "encoder",
    "mpnet": "encoder",
    "roberta": "encoder",
    "xlm-roberta": "encoder",
}


class EncodingJob(GpuJob):
    """A picklable function that carries the model, so that workers need no network or disk."""

    def __init__(self, model: Any, layer: int, pad_id: int, first_only: bool) -> None:
        config = model.config
        if config.model_type in _STACKS:
            stack = getattr(model, _STACKS[config.model_type])
            stack.layer = stack.layer[:layer]
        is_last = config.model_type in _STACKS or layer == config.num_hidden_layers
        self._model = model.get_encoder() if getattr(config, "is_encoder_decoder", False) else model
        self._inner_layer = None if is_last else layer
        self._pad_id = pad_id
        self._first_only = first_only

    def __call__(self, windows: Sequence[Window]) -> np.ndarray:
        """Return float32 [spans, D]: the mean over each span's tokens, or its first token."""
        device = default_device().type
        self._model.to(device).eval()
        with torch.inference_mode():
            batches = _batches(windows, _BATCH_TOKENS[device])
            return torch.cat([self._encode(batch, device) for batch in batches]).numpy()

    def release(self) -> None:
        """Give back the GPU memory that running in this process took, since trials need it."""
        if self._model.device.type == "cuda":
            self._model.cpu()
            torch.cuda.empty_cache()

    def _encode(self, windows: list[Window], device: str) -> torch.Tensor:
        arrays = pad(windows, self._pad_id)
        inputs = {key: torch.from_numpy(array).long().to(device) for key, array in arrays.items()}
        positions = torch.arange(inputs["input_ids"].shape[1], device=device)
        inputs["attention_mask"] = (positions < inputs.pop("lengths")[:, None]).long()
        if self._inner_layer is None:
            hidden = self._model(**inputs).last_hidden_state
        else:
            hidden = self._model(**inputs, output_hidden_states=True).hidden_states[
                self._inner_layer
            ]

        spans = np.zeros((len(windows), max(len(window.spans) for window in windows), 2), np.int64)
        for at, window in enumerate(windows):
            spans[at, : len(window.spans)] = window.spans
        start, end = torch.from_numpy(spans).to(device).split(1, dim=-1)  # [B, K, 1] each
        within = (positions >= start) & (positions < (start + 1 if self._first_only else end))
        pooled = within.to(hidden.dtype) @ hidden / within.sum(-1, keepdim=True).clamp(min=1)
        return pooled[(end > start).squeeze(-1)].cpu()


def _batches(windows: Sequence[Window], budget: int) -> Iterator[list[Window]]:
    batch: list[Window] = []
    longest = 0
    for window in windows:
        if batch and (len(batch) + 1) * max(longest, len(window.ids)) > budget:
            yield batch
            batch, longest = [], 0
        batch.append(window)
        longest = max(longest, len(window.ids))
    yield batch

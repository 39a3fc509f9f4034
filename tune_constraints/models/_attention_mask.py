"""Sparing a fine-tuned model a wait for its GPU in every forward pass.

Given a mask [B, L], transformers reads on the host whether any of it is padding. It takes a mask
[B, 1, L, L] as it is.
"""

from typing import Any

from torch import nn

# Models whose attention reads the mask and nothing else does, and in which all tokens see all.
_PLAIN_ENCODERS = ("albert", "bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")


def takes_expanded_masks(model: Any) -> bool:
    """Whether a Hugging Face model is of a kind for which that is safe. It then never waits."""
    config = model.config
    return config.model_type in _PLAIN_ENCODERS and not getattr(config, "is_decoder", False)


def expand_masks_on_gpus(model: Any) -> None:
    """Have the model expand its own masks, if it takes them."""
    if takes_expanded_masks(model):
        model.base_model.register_forward_pre_hook(_expand, with_kwargs=True)


def _expand(encoder: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any] | None:
    mask = kwargs.get("attention_mask")
    if mask is None or not mask.is_cuda or mask.dim() != 2:
        return None
    if getattr(encoder.config, "_attn_implementation", None) != "sdpa":  # Others take other masks.
        return None
    size, length = mask.shape
    expanded = mask.bool()[:, None, None, :].expand(size, 1, length, length)
    return args, kwargs | {"attention_mask": expanded}

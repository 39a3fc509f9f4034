"""What a configuration says of the kind of model that it describes."""

from typing import Any

# Their encoders have a class of their own, which needs no decoder's weights or inputs.
_T5_FAMILY = ("t5", "mt5", "umt5")


def encoder_class(config: Any) -> str:
    """The class in transformers that builds the model with no head, to encode text."""
    return "AutoModelForTextEncoding" if config.model_type in _T5_FAMILY else "AutoModel"


def is_decoder(config: Any) -> bool:
    """Whether each token sees only those before it, as in GPT-2 and Llama."""
    from transformers.models.auto import modeling_auto

    if getattr(config, "is_encoder_decoder", False):
        return False
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return bool(getattr(config, "is_decoder", False))
    if config.model_type == "xlnet" or getattr(config, "use_bidirectional_attention", False):
        return False
    return config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

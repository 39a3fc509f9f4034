"""The parts from which tasks build their models: backbones, batches, heads and spans.

A backbone is a pretrained Hugging Face model, either frozen or fine-tuned. Importing this package
loads neither torch nor transformers; a name that needs torch imports it on first use.
"""

from typing import TYPE_CHECKING

from tune_constraints.core._digest import content_digest
from tune_constraints.core._lazy import lazy_exports
from tune_constraints.models._encoder import Encoder, check_pooling
from tune_constraints.models._frozen import FrozenBackbone, Standardiser
from tune_constraints.models._hub import load_config, load_tokenizer, load_transformer
from tune_constraints.models._prepared import Prepared, pack_json, unpack_json
from tune_constraints.models._tokens import Text, tokenise, tokenise_words

if TYPE_CHECKING:
    from tune_constraints.models._batches import (
        flat_tags,
        gold_tags,
        model_inputs,
        text_batch,
        word_batch,
        word_loss,
        word_output,
        word_ranges,
    )
    from tune_constraints.models._fine_tuned import FineTunedBackbone
    from tune_constraints.models._heads import BiLSTM, WordHead, lay_out, text_head
    from tune_constraints.models._spans import (
        Span,
        SpanCounts,
        are_bio,
        count_spans,
        describe_tags,
        list_spans,
        tally_spans,
    )
    from tune_constraints.models.generation._backbone import GenerativeBackbone, Lora
    from tune_constraints.models.generation._generated import Generated

__all__ = [
    "BiLSTM",
    "Encoder",
    "FineTunedBackbone",
    "FrozenBackbone",
    "Generated",
    "GenerativeBackbone",
    "Lora",
    "Prepared",
    "Span",
    "SpanCounts",
    "Standardiser",
    "Text",
    "WordHead",
    "are_bio",
    "check_pooling",
    "content_digest",
    "count_spans",
    "describe_tags",
    "flat_tags",
    "gold_tags",
    "lay_out",
    "list_spans",
    "load_config",
    "load_tokenizer",
    "load_transformer",
    "model_inputs",
    "pack_json",
    "tally_spans",
    "text_batch",
    "text_head",
    "tokenise",
    "tokenise_words",
    "unpack_json",
    "word_batch",
    "word_loss",
    "word_output",
    "word_ranges",
]

if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.
    __getattr__, __dir__ = lazy_exports(
        globals(),
        [
            "._batches",
            "._fine_tuned",
            "._heads",
            "._spans",
            ".generation._backbone",
            ".generation._generated",
        ],
    )

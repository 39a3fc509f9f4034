"""A fine-tuned backbone, whose configuration, weights and tokens go to workers as plain data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tune_constraints.constraints import Batch
from tune_constraints.core import InputError, LoadContext
from tune_constraints.core._corrections import NEW_HEAD, PADDING_TOKEN, use_correction
from tune_constraints.models import content_digest
from tune_constraints.models._families import encoder_class, is_decoder
from tune_constraints.models._hub import (
    config_as_data,
    config_from_data,
    load_checked,
    load_config,
    pin,
    quiet_transformers,
)
from tune_constraints.models._prepared import Prepared
from tune_constraints.models._tokens import Tokeniser

# Models whose attention reads the mask and nothing else does, and in which all tokens see all.
_PLAIN_ENCODERS = ("albert", "bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")

_PREFIX = "pretrained."
_HEAD_NAMES = ("classifier.", "score.")


def takes_expanded_masks(model: Any) -> bool:
    """Whether a Hugging Face model can safely be given its attention mask as [B, 1, L, L]."""
    config = model.config
    return config.model_type in _PLAIN_ENCODERS and not getattr(config, "is_decoder", False)


def expand_masks_on_gpus(model: Any) -> None:
    """Have the model expand its attention masks, if it can, so that it never waits for its GPU.

    Given a mask [B, L], transformers reads on the host whether any of it is padding, in every
    forward pass. It takes a mask [B, 1, L, L] as it is.
    """
    if takes_expanded_masks(model):
        model.base_model.register_forward_pre_hook(_expand_mask_hook, with_kwargs=True)


def _expand_mask_hook(
    encoder: nn.Module, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, Any] | None:
    mask = kwargs.get("attention_mask")
    if mask is None or not mask.is_cuda or mask.dim() != 2:
        return None
    if getattr(encoder.config, "_attn_implementation", None) != "sdpa":  # Others take other masks.
        return None
    size, length = mask.shape
    expanded = mask.bool()[:, None, None, :].expand(size, 1, length, length)
    return args, kwargs | {"attention_mask": expanded}


@dataclass(frozen=True)
class FineTunedBackbone:
    """A pretrained model whose weights every trial starts from, and trains.

    Its table holds token ids, which `text_batch` and `word_batch` look up. Creating a backbone
    opens nothing.

    Attributes:
        name: The model's name on the hub, or its folder.
        auto_class: The class in transformers that builds it, such as
            "AutoModelForSequenceClassification". The default has no head, and of T5
            builds only the encoder.
        revision: A branch, tag or commit on the hub.
        max_length: The most tokens in one input. The default is the model's own limit.
        words: Whether the inputs are lists of words; a long one is read in several windows.
            Otherwise they are texts or pairs of texts; a long one is truncated.
    """

    name: str
    auto_class: str = "AutoModel"
    _: KW_ONLY
    revision: str | None = None
    max_length: int | None = None
    words: bool = False

    def prepare(
        self, inputs: Sequence[Any], context: LoadContext, *, keep_head: bool = True, **config: Any
    ) -> Prepared:
        """Read the weights, and tokenise the inputs of all the splits.

        A head that the model lacks, or has in another shape, is drawn anew from each trial's seed.

        Args:
            inputs: What the table's rows are made from.
            context: The argument of `Task.load`.
            keep_head: If false, even a classifier of the right shape is drawn anew.
            config: Changes to the model's configuration, such as `num_labels` or `id2label`.
        """
        if not context.encodes:
            return Prepared(self._placeholder(inputs), {"max_length": self.max_length}, "")
        version, commit = pin(self.name, self.revision)
        tokeniser = self._tokeniser(self.name, commit)
        original = load_config(self.name, commit)
        if self._has_head and _needs_pad_id(original, tokeniser.pad_id):
            config.setdefault("pad_token_id", tokeniser.pad_id)
        model, missing = load_checked(
            self.name, self._class_for(original), commit, ignore_mismatched_sizes=True, **config
        )
        state = {key: weight for key, weight in model.state_dict().items() if key not in missing}
        head = () if keep_head else _head_prefixes(model, state)
        weights = {
            _PREFIX + key: weight.numpy()
            for key, weight in state.items()
            if not key.startswith(head)
        }
        architecture = config_as_data(model.config)
        info = {"config": architecture, "revision": commit, "max_length": tokeniser.max_length}
        shared = tokeniser.table(inputs, context) | weights
        return Prepared(shared, info, content_digest(version), missing)

    def model(self, info: Mapping[str, Any]) -> Any:
        """The architecture in float32 with random weights, for `Task.model`. It opens no file."""
        import transformers

        with quiet_transformers():
            config = config_from_data(info["config"])
            builder = getattr(transformers, self._class_for(config))
            model = builder.from_config(config, dtype=torch.float32)
        expand_masks_on_gpus(model)
        return model

    def initialise(self, model: nn.Module, shared: Batch) -> None:
        """Copy the pretrained weights into what `model` returned, for `Task.initialise`."""
        weights = {k.removeprefix(_PREFIX): v for k, v in shared.items() if k.startswith(_PREFIX)}
        if unexpected := model.load_state_dict(weights, strict=False).unexpected_keys:
            raise InputError(f"the rebuilt model has no place for the weight {unexpected[0]}")

    def can_replay(self, model: Any) -> bool:
        """For `Task.can_replay`: whether the model is of BERT's kind, and reads whole texts."""
        return not self.words and takes_expanded_masks(model)

    def export(self, model: Any, info: Mapping[str, Any], folder: Path) -> None:
        """Write the model and its tokenizer for plain transformers to load, for `Task.export`."""
        self._tokeniser(self.name, info["revision"]).save(folder)
        with quiet_transformers():
            model.save_pretrained(folder)

    def table(
        self, inputs: Sequence[Any], folder: Path, context: LoadContext
    ) -> dict[str, np.ndarray]:
        """The table of new inputs, for `Task.read_inputs`, by the tokenizer in an export."""
        return self._tokeniser(str(folder), None).table(inputs, context)

    def _placeholder(self, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        """A table in which each input is one token."""
        rows = np.arange(len(inputs) + 1)
        table = {"input_ids": np.zeros_like(rows), "offsets": rows}
        if self.words:
            windows = rows[:-1].repeat(list(map(len, inputs)))
            table |= {"word_window": windows, "word_token": np.zeros_like(windows)}
        return table

    @property
    def _has_head(self) -> bool:
        return self.auto_class != "AutoModel"

    def _class_for(self, config: Any) -> str:
        return self.auto_class if self._has_head else encoder_class(config)

    def _tokeniser(self, name: str, revision: str | None) -> Tokeniser:
        tokeniser = Tokeniser(name, revision, self.max_length, self.words)
        tokeniser.borrow_padding()
        return tokeniser


def _needs_pad_id(config: Any, pad_id: int) -> bool:
    """Whether the configuration must be told `pad_id`, by which a decoder finds its last token."""
    stated = getattr(config, "pad_token_id", None)
    if stated is None:
        return True
    return stated != pad_id and is_decoder(config) and use_correction(PADDING_TOKEN)


def _head_prefixes(model: Any, loaded: Collection[str]) -> tuple[str, ...]:
    """How the names of the classifier's weights start.

    Beside the body, a model may have parts that pretraining left, such as ModernBERT's `head`. The
    classifier is the part that has a layer with an output for each label.
    """
    if model.base_model is model:
        return _HEAD_NAMES
    prefixes = tuple(
        f"{name}."
        for name, part in model.named_children()
        if part is not model.base_model
        and any(_scores_labels(layer, model.config) for layer in part.modules())
    )
    has_another_name = any(k.startswith(prefixes) and not k.startswith(_HEAD_NAMES) for k in loaded)
    return _HEAD_NAMES + prefixes if has_another_name and use_correction(NEW_HEAD) else _HEAD_NAMES


def _scores_labels(layer: nn.Module, config: Any) -> bool:
    return isinstance(layer, nn.Linear) and layer.out_features == config.num_labels

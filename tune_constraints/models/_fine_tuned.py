"""A fine-tuned backbone, carried as plain data to workers that have neither hub nor folder."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tune_constraints.constraints import Batch
from tune_constraints.core import InputError, LoadContext
from tune_constraints.models._attention_mask import expand_masks_on_gpus
from tune_constraints.models._digest import content_digest
from tune_constraints.models._hub import (
    load_checked,
    load_config,
    load_tokenizer,
    pin,
    quiet_transformers,
)
from tune_constraints.models._prepared import Prepared
from tune_constraints.models._tokens import Tokeniser

_PREFIX = "pretrained."
_HEAD_NAMES = ("classifier.", "score.")


@dataclass(frozen=True)
class FineTunedBackbone:
    """A pretrained model whose weights every trial starts from, and trains.

    Its table holds token ids, which `text_batch` and `word_batch` look up. Creating a backbone
    opens nothing.

    Attributes:
        name: The model's name on the hub, or its folder.
        auto_class: The class in transformers that builds it, such as
            "AutoModelForSequenceClassification". The default has no head.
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
        tokeniser = Tokeniser(self.name, commit, self.max_length, self.words)
        has_head = self.auto_class != "AutoModel"
        if has_head and getattr(load_config(self.name, commit), "pad_token_id", None) is None:
            # A decoder's classifier finds the last real token of each input by this id.
            config.setdefault("pad_token_id", tokeniser.pad_id)
        model, missing = load_checked(
            self.name, self.auto_class, commit, ignore_mismatched_sizes=True, **config
        )
        weights = {
            _PREFIX + key: weight.numpy()
            for key, weight in model.state_dict().items()
            if key not in missing and (keep_head or not key.startswith(_HEAD_NAMES))
        }
        architecture = json.loads(model.config.to_json_string(use_diff=False))
        for key in ("_name_or_path", "transformers_version"):
            architecture.pop(key, None)
        info = {"config": architecture, "revision": commit, "max_length": tokeniser.max_length}
        shared = tokeniser.table(inputs, context) | weights
        return Prepared(shared, info, content_digest(version), missing)

    def model(self, info: Mapping[str, Any]) -> Any:
        """The architecture in float32 with random weights, for `Task.model`. It opens no file."""
        import transformers

        with quiet_transformers():
            config = transformers.AutoConfig.for_model(**copy.deepcopy(info["config"]))
            model = getattr(transformers, self.auto_class).from_config(config, dtype=torch.float32)
        expand_masks_on_gpus(model)
        return model

    def initialise(self, model: nn.Module, shared: Batch) -> None:
        """Copy the pretrained weights into what `model` returned, for `Task.initialise`."""
        weights = {k.removeprefix(_PREFIX): v for k, v in shared.items() if k.startswith(_PREFIX)}
        if unexpected := model.load_state_dict(weights, strict=False).unexpected_keys:
            raise InputError(f"the rebuilt model has no place for the weight {unexpected[0]}")

    def export(self, model: Any, info: Mapping[str, Any], folder: Path) -> None:
        """Write the model and its tokenizer for plain transformers to load, for `Task.export`."""
        options: dict[str, Any] = {"add_prefix_space": True} if self.words else {}
        if "max_length" in info:
            options["model_max_length"] = info["max_length"]
        tokenizer = load_tokenizer(self.name, info["revision"], **options)
        with quiet_transformers():
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)

    def table(
        self, inputs: Sequence[Any], folder: Path, context: LoadContext
    ) -> dict[str, np.ndarray]:
        """The table of new inputs, for `Task.read_inputs`, by the tokenizer in an export."""
        return Tokeniser(str(folder), None, self.max_length, self.words).table(inputs, context)

    def _placeholder(self, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        """A table in which each input is one token."""
        rows = np.arange(len(inputs) + 1)
        table = {"input_ids": np.zeros_like(rows), "offsets": rows}
        if self.words:
            windows = rows[:-1].repeat(list(map(len, inputs)))
            table |= {"word_window": windows, "word_token": np.zeros_like(windows)}
        return table

"""From prompts and references to splits and batches of token ids, and back to text."""

import logging
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from torch.nn.utils.rnn import pad_sequence

from tune_constraints.constraints import PADDING, Batch
from tune_constraints.core import InputError, LoadContext
from tune_constraints.models import content_digest
from tune_constraints.tasks._generation._options import (
    USUAL_NEW_TOKENS,
    GenerationOptions,
    Template,
)
from tune_constraints.tasks._generation._reading import Example
from tune_constraints.training import Data, Split

logger = logging.getLogger(__name__)


_CUT = "\ufdd0"
"""A code point that Unicode keeps out of text. The two sides of it are tokenised apart."""

_TEMPLATE_DATE = date(2025, 1, 1)  # Some chat templates print today's, and prompts must repeat.
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")

_LONGEST_GOLD = 1024
"""The tokens of a reference that `y` keeps, unless the model may write more."""


class Codec:
    """A model's tokenizer, with the task's prompt and the model's chat template.

    A cell that spells a special token, such as `</s>`, is tokenised as the characters that it has.
    """

    def __init__(self, tokenizer: Any, options: GenerationOptions, info: Mapping[str, Any]) -> None:
        self.tokenizer, self._options = tokenizer, options
        self._config, self._end_ids = info["config"], info["end_ids"]
        self.max_new_tokens = options.max_new_tokens or info.get("max_new_tokens", USUAL_NEW_TOKENS)
        self._template = Template(options.prompt)
        self._is_seq2seq = bool(self._config.get("is_encoder_decoder"))
        self.is_chat = options.chat and bool(tokenizer.chat_template)
        if options.system is not None and not self.is_chat:
            raise InputError(
                f"task.system: {options.model} has no chat template; put that text in `prompt`"
            )

    def prompt_ids(self, texts: Mapping[str, str]) -> tuple[list[int], bool]:
        """The prompt with these texts of its columns, and whether they had to be shortened.

        The longest loses its end, so that the instructions and the chat template stay whole.
        """
        texts, ids = dict(texts), self._whole_prompt(texts)
        was_too_long = len(ids) > self.longest_prompt
        while len(ids) > self.longest_prompt:
            column = max(texts, key=lambda name: len(texts[name]))
            if not texts[column]:
                raise InputError(
                    f"task.prompt has {len(ids)} tokens without its columns, and there is room for "
                    f"{self.longest_prompt}; raise `max_length` or lower `max_new_tokens`"
                )
            texts[column] = texts[column][: len(texts[column]) * self.longest_prompt // len(ids)]
            ids = self._whole_prompt(texts)
        return ids, was_too_long

    def target_ids(self, reference: str) -> list[int]:
        """What the model should write after a prompt, with the token that ends it."""
        return [
            *self._before_target,
            *self._ids(self._space + self._as_plain(reference)),
            self._end,
        ]

    def decode(self, ids: Sequence[int]) -> str:
        text_ids = [token for token in ids if token != PADDING and token not in self._end_ids]
        text = self.tokenizer.decode(
            text_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text.strip()

    @cached_property
    def longest_prompt(self) -> int:
        """The most tokens in a prompt: `max_length`, or all that the model has room for."""
        options = self._options
        sizes = self._config.get("text_config") or self._config
        room = next((sizes[key] for key in _LENGTH_KEYS if sizes.get(key)), sys.maxsize)
        if self.max_new_tokens >= room:
            cause = "" if options.max_new_tokens else " by default, to fit every reference"
            raise InputError(
                f"task.max_new_tokens is {self.max_new_tokens}{cause}, and {options.model} has "
                f"only {room} positions"
            )
        if not self._is_seq2seq:
            room -= self.max_new_tokens
        if options.max_length is not None and options.max_length > room:
            raise InputError(
                f"task.max_length is {options.max_length}, and {options.model} has room for "
                f"prompts of {room} tokens"
            )
        return options.max_length or room

    def _whole_prompt(self, texts: Mapping[str, str]) -> list[int]:
        prompt = self._template.fill({name: self._as_plain(text) for name, text in texts.items()})
        if self.is_chat:
            return self._ids(self._chat(prompt))
        before, after = self._around_prompt
        # A causal model must not see the end of the text, which some tokenizers add.
        return [*before, *self._ids(prompt), *(after if self._is_seq2seq else ())]

    def _chat(self, prompt: str, answer: str | None = None) -> str:
        turns = {"system": self._options.system, "user": prompt, "assistant": answer}
        messages = [
            {"role": role, "content": content}
            for role, content in turns.items()
            if content is not None
        ]
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=answer is None,
                strftime_now=_TEMPLATE_DATE.strftime,
            )
        except TemplateError as error:
            raise InputError(f"the chat template of {self._options.model}: {error}") from None

    def _as_plain(self, text: str) -> str:
        """The text with a cut inside each special token."""
        return self._special.sub(lambda m: m[0][:1] + _CUT + m[0][1:], text.replace(_CUT, ""))

    def _ids(self, text: str) -> list[int]:
        parts = self.tokenizer(text.split(_CUT), add_special_tokens=False, verbose=False)
        return [token for part in parts["input_ids"] for token in part]

    def _around(self, argument: str) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before and after a text."""
        encoded = self.tokenizer(**{argument: "a"}, return_special_tokens_mask=True)
        ids, is_added = encoded["input_ids"], encoded["special_tokens_mask"]
        first, last = is_added.index(0), len(ids) - is_added[::-1].index(0)
        return ids[:first], ids[last:]

    @cached_property
    def _special(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        tokens = {*self.tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")

    @cached_property
    def _around_prompt(self) -> tuple[list[int], list[int]]:
        return self._around("text")

    @cached_property
    def _before_target(self) -> list[int]:
        return self._around("text_target")[0] if self._is_seq2seq else []

    @cached_property
    def _space(self) -> str:
        """What separates a plain prompt from its continuation, unless the tokenizer adds it."""
        if self._is_seq2seq or self.is_chat or self._options.prompt[-1].isspace():
            return ""
        return "" if self.decode(self._ids("a") * 2) == "a a" else " "

    @cached_property
    def _end(self) -> int:
        """The token with which the chat template closes an answer, or else the end of text."""
        closing = self._ids(self._chat("a", _CUT).partition(_CUT)[2]) if self.is_chat else []
        return next((token for token in closing if token in self._end_ids), self._end_ids[0])


class TextData(Data):
    """Data whose references count as texts, so that models with other tokenizers compare."""

    def evaluation_fingerprint(self) -> str:
        return self.info["references"]


def references_digest(examples: Mapping[str, Sequence[Example]]) -> str:
    held_out = [name for name in ("validation", "test") if name in examples]
    return content_digest({name: [e.references for e in examples[name]] for name in held_out})[:16]


def as_split(
    examples: Sequence[Example],
    codec: Codec,
    options: GenerationOptions,
    setting: str,
    context: LoadContext,
) -> Split:
    """`x` is the prompt, `y` the first reference, and `example` all that was read, as JSON."""
    template, prompts, shortened = Template(options.prompt), [], 0
    for done, example in enumerate(examples, 1):
        ids, was_too_long = codec.prompt_ids(template.texts_of(example.row))
        prompts.append(np.array(ids, np.int32))
        shortened += was_too_long
        if done % 1000 == 0 or done == len(examples):
            context.progress("Tokenising", done, len(examples))
    if shortened:
        message = "%s: %d of %d prompts are over %d tokens, and their longest column was cut short"
        logger.warning(message, setting, shortened, len(examples), codec.longest_prompt)
    columns: dict[str, Any] = {"x": prompts, "example": [example.packed() for example in examples]}
    if examples[0].references:
        columns["y"] = _gold([example.references[0] for example in examples], codec, setting)
    return Split(columns, ragged=["x"])


def with_targets(rows: Batch, codec: Codec) -> Batch:
    """A training batch, whose `y` is one of each row's references, by torch's global generator."""
    targets = []
    for packed in rows["example"]:
        references = Example.unpack(packed).references
        chosen = references[int(torch.randint(len(references), ()))]
        targets.append(torch.tensor(codec.target_ids(chosen)[: codec.max_new_tokens]))
    return {**rows, "y": pad_sequence(targets, batch_first=True, padding_value=PADDING)}


def _gold(references: Sequence[str], codec: Codec, setting: str) -> np.ndarray:
    targets = [codec.target_ids(reference) for reference in references]
    if cut := sum(len(ids) > codec.max_new_tokens for ids in targets):
        message = "%s: %d of %d references need more tokens than `max_new_tokens`, %d; one needs %d"
        longest = max(map(len, targets))
        logger.warning(message, setting, cut, len(targets), codec.max_new_tokens, longest)
    written = zip(references, map(codec.decode, targets), strict=True)
    if lost := [pair for pair in written if pair[0].split() != pair[1].split()]:
        message = "%s: the model's tokenizer cannot write %d of %d references: %.200r is %.200r"
        logger.warning(message, setting, len(lost), len(targets), *lost[0])
    width = min(max(map(len, targets)), max(_LONGEST_GOLD, codec.max_new_tokens))
    gold = np.full((len(targets), width), PADDING, np.int32)
    for row, ids in zip(gold, targets, strict=True):
        row[: len(ids)] = ids[:width]
    return gold

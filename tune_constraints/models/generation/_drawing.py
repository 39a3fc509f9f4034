"""Writing token by token from a batch of prompts, with the key-value cache.

`generate` would sample only from torch's global generator, read each prompt once for every draw,
and go on computing the texts that have ended. Shapes: B prompts, R texts, V the vocabulary.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from tune_constraints.constraints import PADDING
from tune_constraints.devices._tensors import for_varying_shapes

Choose = Callable[[Tensor], Tensor]
"""From scores [R, V], which are log-probabilities up to a constant, to a token for each row."""

_NEED_NO_POSITIONS = ("bloom", "mamba", "mpt")
"""Models that take no `position_ids`, and whose mask alone hides the padding."""


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Evaluation mode. Draws and their scores must come from one distribution."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def without_gradient() -> Iterator[None]:
    """`no_grad`, apart from autocast's copies of the weights.

    A copy that is made here has no gradient, and one from before may be of other weights.
    """
    torch.clear_autocast_cache()
    try:
        with torch.no_grad():
            yield
    finally:
        torch.clear_autocast_cache()


@contextmanager
def with_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Swap in other values for the named parameters. Graphs built on the originals stay valid."""
    originals = {name: model.get_parameter(name).data for name in weights}
    try:
        for name, value in weights.items():
            model.get_parameter(name).data = value
        yield
    finally:
        for name, value in originals.items():
            model.get_parameter(name).data = value


class Prompts(NamedTuple):
    """Token `ids` [B, S], and a boolean `mask` that is false on padding."""

    ids: Tensor
    mask: Tensor

    def take(self, rows: Tensor) -> "Prompts":
        return Prompts(self.ids[rows], self.mask[rows])

    def padded_on_the_right(self) -> "Prompts":
        """Each row's tokens first, in order, with no column that is padding in every row."""
        order = (~self.mask).argsort(dim=1, stable=True)[:, : self._longest]
        return self._in_order(order)

    def padded_on_the_left(self) -> "Prompts":
        """As `padded_on_the_right`, with the tokens last."""
        return self._in_order(self.mask.argsort(dim=1, stable=True)[:, -self._longest :])

    @property
    def _longest(self) -> int:
        return int(self.mask.sum(1).max())

    def _in_order(self, order: Tensor) -> "Prompts":
        mask = self.mask.gather(1, order)
        return Prompts(torch.where(mask, self.ids.gather(1, order), 0), mask)


class TokenFilter(Protocol):
    """Says which tokens may come next in each of R texts that are being written."""

    def mask(self, logits: Tensor) -> Tensor:
        """`logits` [R, V], with -inf for each token that may not."""

    def advance(self, tokens: Tensor) -> None:
        """Take the R tokens that were chosen. Those of rows that have ended mean nothing."""


def draw(
    model: Any,
    prompts: Prompts,
    rows: Tensor,
    choose: Choose,
    end_ids: Sequence[int],
    max_new_tokens: int,
    allowed: TokenFilter | None = None,
) -> tuple[Tensor, Tensor]:
    """A text for each of the prompts `rows`: tokens [R, T] and their log-probabilities.

    After a text's end they are -1 and 0.
    """
    ends = torch.tensor(end_ids, device=rows.device)
    tokens = torch.full((len(rows), max_new_tokens), PADDING, device=rows.device)
    log_probs = torch.zeros_like(tokens, dtype=torch.float32)
    active = torch.arange(len(rows), device=rows.device)
    distinct, place = rows.unique(return_inverse=True)
    with without_gradient(), without_dropout(model), for_varying_shapes():
        kind = _TextsByLength if minds_left_padding(model) else _Texts
        texts = kind(model, prompts.take(distinct))
        scores = texts.next_scores()[place]
        texts.keep(place)
        for step in range(max_new_tokens):
            if step:
                scores = texts.next_scores()
            chosen = _choose_tokens(scores, choose, allowed, active, len(rows))
            tokens[active, step] = chosen
            log_probs[active, step] = scores.gather(1, chosen.unsqueeze(1))[:, 0]
            texts.add(chosen)
            unfinished = (~torch.isin(chosen, ends)).nonzero()[:, 0]
            if not len(unfinished):
                break
            if len(unfinished) < len(active):
                active = active[unfinished]
                texts.keep(unfinished)
    return tokens[:, : step + 1], log_probs[:, : step + 1]


def decoder_start(model: Any) -> int:
    """The first input of a sequence-to-sequence model's decoder."""
    start = model.generation_config.decoder_start_token_id
    return model.generation_config.bos_token_id if start is None else start


def minds_left_padding(model: Any) -> bool:
    """Whether padding before a prompt may change what the model writes after it."""
    config = model.config
    if config.is_encoder_decoder or config.model_type in _NEED_NO_POSITIONS:
        return False
    return not takes(model, "position_ids")


def takes(model: Any, argument: str) -> bool:
    """Whether the model's `forward`, under any adapter, has this parameter."""
    return argument in inspect.signature(_without_adapter(model).forward).parameters


def _without_adapter(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _choose_tokens(
    scores: Tensor, choose: Choose, allowed: TokenFilter | None, active: Tensor, count: int
) -> Tensor:
    """The next token of the texts `active`. A filter is shown all `count` of them."""
    if allowed is None:
        return choose(scores)
    whole = scores.new_zeros(count, scores.shape[1]).index_copy_(0, active, scores)
    chosen = choose(allowed.mask(whole)[active])
    allowed.advance(chosen.new_zeros(count).index_copy_(0, active, chosen))
    return chosen


class _Texts:
    """A batch of texts being decoded. Without a cache, the model rereads them at every step."""

    def __init__(self, model: Any, prompts: Prompts) -> None:
        self._model, self._cache, self._encoded = model, None, None
        if model.config.is_encoder_decoder:
            ids, mask = prompts.padded_on_the_right()
            self._encoded = model.get_encoder()(
                input_ids=ids, attention_mask=mask.long(), return_dict=True
            )
            ids = torch.full_like(ids[:, :1], decoder_start(model))
        else:
            ids, mask = prompts.padded_on_the_left()
        self._ids, self._mask = ids, mask.long()
        self._takes_positions = self._encoded is None and takes(model, "position_ids")
        self._options = {"logits_to_keep": 1} if takes(model, "logits_to_keep") else {}

    def next_scores(self) -> Tensor:
        """The log-probabilities of each text's next token, [R, V]."""
        options: dict[str, Any] = dict(self._options)
        if self._encoded is not None:
            options["encoder_outputs"] = self._encoded
        if self._takes_positions:
            options["position_ids"] = (self._mask.cumsum(1) - 1).clamp_min(0)
        inputs = _without_adapter(self._model).prepare_inputs_for_generation(
            self._ids,
            next_sequence_length=None if self._cache is None else 1,
            is_first_iteration=self._cache is None,
            cache=self._cache,
            attention_mask=self._mask,
            use_cache=True,
            **options,
        )
        output = self._model(**inputs)
        self._cache = output.get("cache")
        return output.logits[:, -1].float().log_softmax(-1)

    def add(self, tokens: Tensor) -> None:
        self._ids = torch.cat([self._ids, tokens.unsqueeze(1)], 1)
        if self._encoded is None:
            self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)

    def keep(self, rows: Tensor) -> None:
        """Go on with these texts, which may repeat."""
        self._ids, self._mask = self._ids[rows], self._mask[rows]
        if self._encoded is not None:
            self._encoded.last_hidden_state = self._encoded.last_hidden_state[rows]
        if self._cache is not None:
            self._cache.reorder_cache(rows)


class _TextsByLength:
    """As `_Texts`, with no padding: prompts of each length are a batch of their own."""

    def __init__(self, model: Any, prompts: Prompts) -> None:
        self._lengths = prompts.mask.sum(1)
        self._batches = {
            length: _Texts(model, prompts.take(self._lengths == length))
            for length in self._lengths.unique().tolist()
        }

    def next_scores(self) -> Tensor:
        by_length = torch.cat([texts.next_scores() for texts in self._batches.values()])
        return by_length[self._lengths.argsort(stable=True).argsort()]

    def add(self, tokens: Tensor) -> None:
        for length, texts in self._batches.items():
            texts.add(tokens[self._lengths == length])

    def keep(self, rows: Tensor) -> None:
        kept_lengths = self._lengths[rows]
        self._batches = {length: self._batches[length] for length in kept_lengths.unique().tolist()}
        for length, texts in self._batches.items():
            place_in_batch = (self._lengths == length).cumsum(0) - 1
            texts.keep(place_in_batch[rows[kept_lengths == length]])
        self._lengths = kept_lengths

"""From texts and lists of words to token ids, within the length that a model can take."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tune_constraints.core import InputError, LoadContext
from tune_constraints.core._corrections import PADDING_TOKEN, WORD_SPACES, use_correction
from tune_constraints.models._hub import load_config, load_tokenizer, quiet_transformers

logger = logging.getLogger(__name__)

Text = str | tuple[str, str]
"""One input to a model: a text, or a pair of texts that are read together."""

_CHUNK = 4096
_USUAL_LENGTH = 512
# A tokenizer with no limit of its own reports a huge number.
_UNLIMITED_FROM = 10**7
# These number their positions from 2, so their last two embeddings are out of reach.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer"}


def lacks_spaces(tokenizer: Any) -> bool:
    """Whether a tokenizer runs separate words together, and would not if each had a leading space.

    Byte-level tokenizers spell a word differently after a space. `add_prefix_space` asks for that
    spelling, but some classes ignore it, such as those of ModernBERT and Llama 3.
    """

    def ids(*words: str) -> list[int]:
        return tokenizer(list(words), is_split_into_words=True, add_special_tokens=False).input_ids

    return tokenizer.is_fast and ids("a", "the") != ids("a the") == ids("a", " the")


def add_spaces(tokenizer: Any) -> None:
    """Have a tokenizer put a space before each word or text. `save_pretrained` keeps that."""
    from tokenizers import normalizers

    backend = tokenizer.backend_tokenizer
    others = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Prepend(" "), *others])


class Window(NamedTuple):
    """One input to a model: `ids` [L], `types` [L] or None, and token ranges `spans` [K, 2]."""

    ids: np.ndarray
    types: np.ndarray | None
    spans: np.ndarray


class Tokenised(NamedTuple):
    """A text as consecutive windows, and whether it was too long for one."""

    windows: list[Window]
    too_long: bool


class Tokeniser:
    """A model's tokenizer with its length limit, for texts or, with `words`, lists of words.

    Attributes:
        lacked_spaces: Whether the tokenizer, as it was loaded, ran words together.
        pad_id: The token that fills up the shorter inputs of a batch.
    """

    def __init__(
        self, name: str, revision: str | None, max_length: int | None, words: bool = False
    ) -> None:
        options = {"add_prefix_space": True} if words else {}
        self._tokenizer = load_tokenizer(name, revision, **options)
        self._words = words
        self.max_length = _length_limit(load_config(name, revision), self._tokenizer, max_length)
        self.lacked_spaces = words and lacks_spaces(self._tokenizer)
        if self.lacked_spaces and use_correction(WORD_SPACES):
            add_spaces(self._tokenizer)
        self.pad_id: int = self._tokenizer.pad_token_id or 0

    def borrow_padding(self) -> None:
        """If it has no padding token, use the end of text, and not token 0: in GPT-2 that is "!".

        A decoder's classifier needs this, as it reads the last token that is not padding.
        """
        tokenizer = self._tokenizer
        if tokenizer.pad_token is not None or tokenizer.eos_token is None:
            return
        if tokenizer.eos_token_id == 0 or use_correction(PADDING_TOKEN):
            tokenizer.pad_token, self.pad_id = tokenizer.eos_token, tokenizer.eos_token_id

    def save(self, folder: Path) -> None:
        """Write the tokenizer as it is used here, with this length limit."""
        self._tokenizer.model_max_length = self.max_length
        with quiet_transformers():
            self._tokenizer.save_pretrained(folder)

    def __call__(self, inputs: Sequence[Any]) -> list[Tokenised]:
        to_tokens = _word_tokens if self._words else _text_tokens
        return to_tokens(self._tokenizer, inputs, self.max_length)

    def truncated(self, inputs: Sequence[Any]) -> list[Window]:
        """The first window of each input, with a warning if that loses anything."""
        tokens = self(inputs)
        report_too_long(sum(t.too_long for t in tokens), len(tokens), self.max_length, "truncated")
        return [t.windows[0] for t in tokens]

    def table(self, inputs: Sequence[Any], context: LoadContext) -> dict[str, np.ndarray]:
        """All windows end to end, then one padding token. Window i starts at `offsets[i]`.

        For each word, `word_window` is its window and `word_token` its first token there.
        """
        ids, types, first_tokens, lengths, too_long = [], [], [], [], 0
        for start in range(0, len(inputs), _CHUNK):
            tokens = self(inputs[start : start + _CHUNK])
            windows = [window for t in tokens for window in t.windows]
            ids.append(np.concatenate([window.ids for window in windows]))
            if window_types := [window.types for window in windows if window.types is not None]:
                types.append(np.concatenate(window_types))
            if self._words:
                first_tokens += [window.spans[:, 0] for window in windows]
            lengths += [len(window.ids) for window in windows]
            too_long += sum(t.too_long for t in tokens)
            context.progress("Tokenising", start + len(tokens), len(inputs))
        handling = "read in windows" if self._words else "truncated"
        report_too_long(too_long, len(inputs), self.max_length, handling)
        table = {
            "input_ids": np.concatenate([*ids, np.array([self.pad_id], np.int32)]),
            "offsets": np.cumsum([0, *lengths]),
        }
        if types:
            table["token_type_ids"] = np.concatenate([*types, np.zeros(1, np.int8)])
        if self._words:
            table["word_window"] = np.arange(len(lengths)).repeat(list(map(len, first_tokens)))
            table["word_token"] = np.concatenate(first_tokens)
        return table


def tokenise(
    name: str, texts: Sequence[Text], *, revision: str | None = None, max_length: int | None = None
) -> dict[str, np.ndarray]:
    """Tokenise N texts or pairs for the model `name`, truncating and counting long ones.

    Returns int32 arrays: `input_ids` [N, L], padded on the right; `lengths` [N]; and
    `token_type_ids` [N, L] if the model takes them.
    """
    tokeniser = Tokeniser(name, revision, max_length)
    return pad(tokeniser.truncated(texts), tokeniser.pad_id)


def tokenise_words(
    name: str,
    sentences: Sequence[Sequence[str]],
    *,
    revision: str | None = None,
    max_length: int | None = None,
) -> dict[str, np.ndarray]:
    """Like `tokenise` for sentences given as words, which are truncated at a word's end.

    Also returns `word_counts` [N], before truncation, and `word_starts` [N, most words]: the
    index of each word's first token, or -1 for a word that was cut off and for padding.
    """
    tokeniser = Tokeniser(name, revision, max_length, words=True)
    windows = tokeniser.truncated(sentences)
    counts = np.array([len(words) for words in sentences], np.int32)
    starts = _padded([window.spans[:, 0] for window in windows], counts.max(initial=0), -1)
    return pad(windows, tokeniser.pad_id) | {"word_starts": starts, "word_counts": counts}


def _length_limit(config: Any, tokenizer: Any, asked: int | None) -> int:
    """The most tokens in one input: `asked`, if the model can take it, or else the model's own."""
    limits = [tokenizer.model_max_length]
    if (positions := getattr(config, "max_position_embeddings", None) or 0) > 0:
        unreachable = 2 if config.model_type in _OFFSET_POSITIONS else 0
        limits.append(positions - unreachable)
    most = min(limits)
    if most >= _UNLIMITED_FROM:
        most = max(asked or 0, _USUAL_LENGTH)
    # Room for one token of each text in a pair.
    least = tokenizer.num_special_tokens_to_add(pair=True) + 2
    if asked is not None and not least <= asked <= most:
        raise InputError(f"max_length: expected {least} to {most} for this model, found {asked}")
    return asked or most


def _text_tokens(tokenizer: Any, texts: Sequence[Text], length: int) -> list[Tokenised]:
    """One window for each text or pair, with one span over all of it."""
    tokens = []
    for start in range(0, len(texts), _CHUNK):
        chunk = [t if isinstance(t, str) else tuple(t) for t in texts[start : start + _CHUNK]]
        batch = tokenizer(chunk, truncation=True, max_length=length, return_attention_mask=False)
        types = batch.get("token_type_ids")
        for at, ids in enumerate(batch["input_ids"]):
            too_long = len(ids) == length and (
                len(tokenizer([chunk[at]], verbose=False)["input_ids"][0]) > length
            )
            window = Window(
                np.array(ids or [tokenizer.unk_token_id or 0], np.int32),
                np.array(types[at] or [0], np.int8) if types else None,
                np.array([[0, len(ids) or 1]], np.int32),
            )
            tokens.append(Tokenised([window], too_long))
    return tokens


def _word_tokens(
    tokenizer: Any, sentences: Sequence[Sequence[str]], length: int
) -> list[Tokenised]:
    """As many windows as each sentence needs, with exactly one span for each word."""
    probe = tokenizer(["a"], is_split_into_words=True, return_special_tokens_mask=True)
    inner = [at for at, special in enumerate(probe["special_tokens_mask"]) if not special]
    before, behind = probe["input_ids"][: inner[0]], probe["input_ids"][inner[-1] + 1 :]
    room = length - len(before) - len(behind)
    pieces = _word_pieces(tokenizer, list({word for words in sentences for word in words}))

    def window(words: list[list[int]]) -> Window:
        ids = np.array([*before, *(piece for word in words for piece in word), *behind], np.int32)
        edges = np.cumsum([len(before), *map(len, words)], dtype=np.int32)
        types = np.zeros(len(ids), np.int8) if "token_type_ids" in probe else None
        return Window(ids, types, np.stack([edges[:-1], edges[1:]], axis=1))

    tokens = []
    for words in sentences:
        groups: list[list[list[int]]] = [[]]
        used = 0
        for word in words:
            ids = pieces[word][:room]
            if used + len(ids) > room:
                groups.append([])
                used = 0
            groups[-1].append(ids)
            used += len(ids)
        too_long = sum(len(pieces[word]) for word in words) > room
        tokens.append(Tokenised([window(group) for group in groups], too_long))
    return tokens


def pad(windows: Sequence[Window], pad_id: int) -> dict[str, np.ndarray]:
    """Stack windows as `tokenise` returns them."""
    lengths = np.array([len(window.ids) for window in windows], np.int32)
    width = lengths.max(initial=0)
    arrays = {"input_ids": _padded([w.ids for w in windows], width, pad_id), "lengths": lengths}
    if types := [window.types for window in windows if window.types is not None]:
        arrays["token_type_ids"] = _padded(types, width, 0)
    return arrays


def report_too_long(count: int, total: int, length: int, fate: str) -> None:
    """Tell the user how many texts did not fit, if any."""
    if count:
        logger.warning("%d of %d texts are over %d tokens and were %s", count, total, length, fate)


def _word_pieces(tokenizer: Any, words: list[str]) -> dict[str, list[int]]:
    if not words:
        return {}
    batch = tokenizer(
        [[word] for word in words],
        is_split_into_words=True,
        add_special_tokens=False,
        verbose=False,
    )
    # A word of control characters has no token, and would shift every word after it.
    nothing = [tokenizer.unk_token_id or 0]
    return {word: ids or nothing for word, ids in zip(words, batch["input_ids"], strict=True)}


def _padded(rows: Sequence[np.ndarray], width: int, fill: int) -> np.ndarray:
    padded = np.full((len(rows), width), fill, np.int32)
    for at, row in enumerate(rows):
        padded[at, : len(row)] = row
    return padded

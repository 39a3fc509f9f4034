"""A frozen Hugging Face encoder that runs once for each distinct text, and its cache on disk.

Features are stored in shards, each an .npz file of many texts, and found by a hash of the text.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tune_constraints.core import InputError, LoadContext
from tune_constraints.core._cache import (
    PRIVATE_FILE,
    cache_folder,
    make_private_folder,
    use_cache_entry,
)
from tune_constraints.core._corrections import WORD_SPACES, use_correction
from tune_constraints.core._errors import unknown
from tune_constraints.core._files import atomic_path, write_atomically
from tune_constraints.models import content_digest
from tune_constraints.models._families import encoder_class, is_decoder
from tune_constraints.models._hub import load_checked, load_config, pin
from tune_constraints.models._tokens import Text, Tokenised, Tokeniser, report_too_long

logger = logging.getLogger(__name__)

# Raise this whenever the same text and options would give other features.
_CACHE_FORMAT = 1
SHARD_TOKENS = 16384

# Each has its own folder in the cache. A tokenizer that runs words together has its features under
# "words" if it was left so, for a model trained on those, and else under "spaced-words".
_Kind = Literal["texts", "words", "spaced-words"]


class Shard(NamedTuple):
    """The features of N texts.

    Attributes:
        keys: Each text's `text_key`, as bytes [N].
        counts: How many rows of `features` each text has, int64 [N].
        too_long: Whether each text was over the length limit, bool [N].
        features: float32 [sum of counts, D].
    """

    keys: np.ndarray
    counts: np.ndarray
    too_long: np.ndarray
    features: np.ndarray


def text_key(text: Any) -> bytes:
    """Identify a text, a pair or a list of words, without storing it."""
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()[:32].encode()


def read_shards(folder: Path, needed: Container[bytes], width: int) -> Iterator[Shard]:
    """Yield the shards that hold any `needed` key, and remove those that are damaged."""
    for path in sorted(folder.glob("*.npz")):
        try:
            # The archive's checksums are verified as each array is read.
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                if not any(key in needed for key in arrays["keys"].tolist()):
                    continue
                shard = Shard(*(arrays[name] for name in Shard._fields))
            if not len(shard.keys) == len(shard.counts) == len(shard.too_long):
                raise ValueError("its arrays differ in length")
            if shard.features.shape != (shard.counts.sum(), width):
                raise ValueError("its features have the wrong shape")
        except (FileNotFoundError, PermissionError):
            continue
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces as errors of many types.
            logger.warning(
                "The cached features in %s are damaged (%s); encoding again", path, error
            )
            with suppress(OSError):
                path.unlink()
        else:
            yield shard


def write_shard(folder: Path, shard: Shard) -> None:
    """Store a shard under a name that depends on its texts, so that racing writers agree."""
    name = hashlib.sha256(shard.keys.tobytes()).hexdigest()[:32]
    make_private_folder(folder)
    with atomic_path(folder / f"{name}.npz", tidy=False) as partial:
        partial.touch(PRIVATE_FILE)
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **shard._asdict())


def remembered(name: str, compute: Callable[[], list[int]], count: int) -> list[int]:
    """The `count` integers stored under `name`, computing and storing them if need be."""
    path = cache_folder() / "models" / f"{name}.json"
    with suppress(OSError, ValueError, TypeError):
        if len(stored := [int(number) for number in json.loads(path.read_bytes())]) == count:
            return stored
    numbers = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(numbers).encode())
    return numbers


def check_pooling(name: str, pooling: str, *, revision: str | None = None, layer: int = -1) -> None:
    """Warn if this pooling of a model's `layer` would give different texts the same features."""
    if pooling != "cls":
        return
    if layer == 0:
        cause = "in layer 0 (the embeddings) that token sees nothing of the rest of the text"
    elif _is_decoder(name, revision):
        cause = f"{name} is a decoder, whose first token sees nothing of the rest of the text"
    else:
        return
    logger.warning(
        "`pooling: cls` takes a text's first token, and %s. All texts that start alike get the "
        "same features; set `pooling: mean`",
        cause,
    )


def _is_decoder(name: str, revision: str | None) -> bool:
    version, commit = pin(name, revision)
    key = content_digest("is a decoder", version)
    return remembered(key, lambda: [int(is_decoder(load_config(name, commit)))], count=1) == [1]


class Encoder:
    """Features from one layer of a pretrained model, cached on disk by text.

    Args:
        name: The model's name on the hub, or its folder.
        revision: A branch, tag or commit on the hub.
        layer: 0 is the embeddings, 1 the first layer and -1 the last.
        pooling: The mean over a text's or a word's tokens, or "cls" for the first of them.
        max_length: The most tokens in one input. The default is the model's own limit.

    Attributes:
        name: As given.
        revision: The commit of a model on the hub; None for a folder.
        layer: The layer, counted from 0.
        pooling: As given.
        max_length: The most tokens in one input.
        width: The number of features, D.
        identity: A hash of the options and of the model's commit, or of its folder's content.
    """

    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        layer: int = -1,
        pooling: Literal["mean", "cls"] = "mean",
        max_length: int | None = None,
    ) -> None:
        if pooling not in ("mean", "cls"):
            raise InputError(unknown("pooling", pooling, ["mean", "cls"]))
        version, self.revision = pin(name, revision)
        self._version = version
        self.name = name
        self.pooling = pooling
        sizes_name = content_digest(_CACHE_FORMAT, version, max_length)
        sizes = remembered(sizes_name, lambda: self._sizes(max_length), count=3)
        self.width, layers, self.max_length = sizes
        if not -layers - 1 <= layer <= layers:
            raise InputError(
                f"layer: {name} has {layers} layers, so expected 0 (the embeddings) to {layers}, "
                f"or -1 for the last; found {layer}"
            )
        self.layer = layer % (layers + 1)
        self.identity = content_digest(_CACHE_FORMAT, version, self.layer, pooling, self.max_length)

    def encode(self, texts: Sequence[Text], context: LoadContext) -> np.ndarray:
        """Return float32 [N, D] for N texts. The two texts of a pair are encoded together."""
        check_pooling(self.name, self.pooling, revision=self.revision, layer=self.layer)
        return self._features("texts", texts, np.arange(len(texts) + 1), context)

    def encode_words(
        self, sentences: Sequence[Sequence[str]], context: LoadContext
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 [all words, D], and `offsets`, int64 [N + 1].

        Sentence i has the rows `offsets[i]:offsets[i + 1]`, one for each word. A sentence that
        is too long for the model is encoded in consecutive windows.
        """
        offsets = np.cumsum([0, *map(len, sentences)], dtype=np.int64)
        words = [list(sentence) for sentence in sentences]
        is_spaced = self._lacks_spaces() and use_correction(WORD_SPACES)
        kind: _Kind = "spaced-words" if is_spaced else "words"
        return self._features(kind, words, offsets, context), offsets

    def _lacks_spaces(self) -> bool:
        def find() -> list[int]:
            tokeniser = Tokeniser(self.name, self.revision, self.max_length, words=True)
            return [int(tokeniser.lacked_spaces)]

        key = content_digest("lacks spaces", self._version)
        return remembered(key, find, count=1) == [1]

    def _sizes(self, max_length: int | None) -> list[int]:
        config = load_config(self.name, self.revision)
        if not (hasattr(config, "hidden_size") and hasattr(config, "num_hidden_layers")):
            raise InputError(f"the model {self.name!r} ({config.model_type}) is not a text encoder")
        length = Tokeniser(self.name, self.revision, max_length).max_length
        return [config.hidden_size, config.num_hidden_layers, length]

    def _features(
        self, kind: _Kind, texts: Sequence[Any], offsets: np.ndarray, context: LoadContext
    ) -> np.ndarray:
        if not context.encodes:
            return np.zeros((offsets[-1], self.width), np.float32)
        features = np.empty((offsets[-1], self.width), np.float32)
        missing: dict[bytes, list[int]] = {}
        for at, text in enumerate(texts):
            if offsets[at] < offsets[at + 1]:
                missing.setdefault(text_key(text), []).append(at)

        def fill(shard: Shard) -> int:
            """Copy a shard's rows to the texts that await them, and count the long ones."""
            too_long = 0
            ends = np.cumsum(shard.counts).tolist()
            for index, key in enumerate(shard.keys.tolist()):
                for at in missing.pop(key, ()):
                    rows = shard.features[ends[index] - shard.counts[index] : ends[index]]
                    features[offsets[at] : offsets[at + 1]] = rows
                    too_long += int(shard.too_long[index])
            return too_long

        options = f"layer {self.layer}, {self.pooling} pooling, {self.max_length} tokens"
        folder = use_cache_entry(self.identity, self.name, options) / kind
        too_long = sum(map(fill, read_shards(folder, missing, self.width)))
        if missing:
            new = {key: texts[places[0]] for key, places in missing.items()}
            too_long += sum(map(fill, _write_through_cache(folder, self._run(kind, new, context))))
        handling = "truncated" if kind == "texts" else "encoded in windows"
        report_too_long(too_long, len(texts), self.max_length, handling)
        return features

    def _run(self, kind: _Kind, texts: dict[bytes, Any], context: LoadContext) -> Iterator[Shard]:
        description = f"Encoding with {Path(self.name).name}"
        context.progress(description, 0, len(texts))
        from tune_constraints.models._job import EncodingJob

        tokeniser = Tokeniser(self.name, self.revision, self.max_length, words=kind != "texts")
        groups = _group_into_shards(dict(zip(texts, tokeniser(list(texts.values())), strict=True)))
        auto_class = encoder_class(load_config(self.name, self.revision))
        model, _ = load_checked(self.name, auto_class, self.revision)
        job = EncodingJob(model, self.layer, tokeniser.pad_id, self.pooling == "cls")
        shards = [[window for t in group.values() for window in t.windows] for group in groups]
        done = 0
        try:
            for group, features in zip(groups, context.map(job, shards), strict=True):
                counts = [sum(len(window.spans) for window in t.windows) for t in group.values()]
                too_long = [t.too_long for t in group.values()]
                yield Shard(np.array(list(group)), np.array(counts), np.array(too_long), features)
                done += len(group)
                context.progress(description, done, len(texts))
        finally:
            job.release()


def _group_into_shards(tokens: dict[bytes, Tokenised]) -> list[dict[bytes, Tokenised]]:
    """Group texts into shards, the longest first so that a lack of memory shows at once."""
    sizes = {key: sum(len(window.ids) for window in t.windows) for key, t in tokens.items()}
    groups: list[dict[bytes, Tokenised]] = []
    used = SHARD_TOKENS
    for key in sorted(tokens, key=lambda key: (-sizes[key], key)):
        if used + sizes[key] > SHARD_TOKENS:
            groups.append({})
            used = 0
        groups[-1][key] = tokens[key]
        used += sizes[key]
    return groups


def _write_through_cache(folder: Path, shards: Iterator[Shard]) -> Iterator[Shard]:
    """Pass shards on after storing them. A cache that cannot be written only costs time."""
    for shard in shards:
        try:
            write_shard(folder, shard)
        except OSError as error:
            message = "Features cannot be cached in %s (%s); TUNE_CONSTRAINTS_CACHE sets the folder"
            logger.warning(message, folder, error.strerror)
            yield shard
            yield from shards
            return
        yield shard

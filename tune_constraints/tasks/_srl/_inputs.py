"""New sentences for an exported model, and its predictions as words, tags and spans."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tune_constraints._files import open_text
from tune_constraints.data import SRL_TAGS, Frame, Sentence, Source, read_conll, read_records
from tune_constraints.tasks._spans import list_spans
from tune_constraints.tasks._srl._frames import frames_of

_FIELDS = {"words": ("words", "tokens"), "predicate": ("predicate",)}


def read_sentences(path: Path) -> list[Sentence]:
    """CoNLL-2012, or JSON Lines with `words` and the position or positions of the `predicate`."""
    sources = [Source.parse({"path": str(path)})]
    if not _is_json(path):
        return read_conll(sources, setting="input")
    records = read_records(sources, _FIELDS, setting="input")
    sentences = []
    for at, cell in enumerate(records.values["words"]):
        words = cell.split() if isinstance(cell, str) else cell
        if not isinstance(words, list) or {type(word) for word in words} != {str}:
            raise records.error(at, f"`words` must be a list of words, found {cell!r:.80}")
        given = records.values["predicate"][at]
        predicate = given if isinstance(given, list) else [given]
        if not predicate or not all(type(p) is int and 0 <= p < len(words) for p in predicate):
            raise records.error(
                at,
                f"`predicate` must be a word's position, from 0 to {len(words) - 1}, or a list of "
                f"them, found {given!r:.80}",
            )
        sentences.append(Sentence(words, [Frame(tuple(sorted(set(predicate))), [])]))
    return sentences


def text_rows(sentences: Sequence[Sentence]) -> np.ndarray:
    """Each frame's words and predicate as JSON, in uint8 [n, longest]: splits hold only numbers."""
    frames = ({"words": w, "predicate": frame.predicate} for w, frame in frames_of(sentences))
    texts = np.array([json.dumps(frame).encode() for frame in frames])
    return texts.view(np.uint8).reshape(len(texts), -1)


def describe_frames(labels: Tensor, texts: Tensor) -> list[dict[str, Any]]:
    """`words`, `predicate`, `tags` and `spans` for labels [n, N] and their `text_rows`."""
    frames = [json.loads(row.tobytes().rstrip(b"\0")) for row in texts.numpy()]
    for frame, row, spans in zip(frames, labels, list_spans(labels, SRL_TAGS), strict=True):
        words = frame["words"]
        frame["tags"] = [SRL_TAGS[label] for label in row[: len(words)].tolist()]
        frame["spans"] = [
            span._asdict() | {"text": " ".join(words[span.start : span.end])} for span in spans
        ]
    return frames


def _is_json(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_text(path) as lines:
        return next((line for line in lines if line.strip()), "").lstrip().startswith(("{", "["))

"""How near texts are to their references, and outputs that obey by not doing the task."""

import numbers
import unicodedata
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from itertools import zip_longest
from statistics import fmean
from typing import Any

import numpy as np
import regex

from tune_constraints.core import InputError, UserFunction
from tune_constraints.tasks._generation.text._calls import describe_error, require_libraries
from tune_constraints.tasks._generation.text._rules import Row

METRICS = ("chrf", "bleu", "exact_match")

References = Sequence[Sequence[str]]
"""For each text, one reference or several."""

_MARGIN = 0.5
"""Outputs have collapsed when the share of one fault is this far above the references' share."""

_FEWEST_TO_BE_IDENTICAL = 5  # Among fewer outputs, one text is a large share by chance.
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")


def text_metrics(texts: Sequence[str], references: References) -> dict[str, float]:
    """Each of `METRICS`, in [0, 1]. chrF and BLEU are sacreBLEU's, over the whole corpus."""
    texts, references = _comparable(texts, references)
    figures = {}
    for name, scorer in _scorers().items():
        figures[name] = min(scorer.corpus_score(texts, _streams(references)).score / 100, 1.0)
    return figures | {"exact_match": fmean(_matches(texts, references))}


def item_tallies(metric: str, texts: Sequence[str], references: References) -> np.ndarray:
    """[n, 2]: two numbers for each text, whose sums have this one of `METRICS` as their ratio.

    chrF and BLEU are not sums over texts. Each text gets its jackknife pseudo-value, moved so that
    their mean is the corpus figure. Leaving a text out then changes the ratio as it changes the
    metric, so the tallies have the metric's own jackknife variance.
    """
    texts, references = _comparable(texts, references)
    ones = np.ones(len(texts))
    if metric == "exact_match":
        return np.stack([_matches(texts, references), ones], 1)
    scorer = _scorers()[metric]
    # These two private methods are what sacreBLEU's own significance tests are built on.
    counts = np.array(scorer._extract_corpus_statistics(texts, _streams(references)))

    def figure(total: np.ndarray) -> float:
        return min(scorer._compute_score_from_stats(total.tolist()).score / 100, 1.0)

    total = counts.sum(0)
    without_each = np.array([figure(total - item_counts) for item_counts in counts])
    pseudo_values = figure(total) + (len(texts) - 1) * (without_each.mean() - without_each)
    return np.stack([pseudo_values, ones], 1)


def user_metric(
    function: UserFunction, texts: Sequence[str], references: References, rows: Sequence[Row]
) -> float:
    """The user's `function(texts, references, rows)`, which must be a number in [0, 1]."""
    arguments = list(texts), [list(refs) for refs in references], [deepcopy(dict(r)) for r in rows]
    try:
        result = function(*arguments)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"task.metric: {function.label} failed:\n{describe_error(error)}"
        ) from None
    if getattr(result, "ndim", None) == 0:  # One number of NumPy's or torch's.
        result = result.item()
    if isinstance(result, bool) or not (
        isinstance(result, numbers.Real) and 0 <= float(result) <= 1
    ):
        raise InputError(
            f"task.metric: {function.label} must return one number in [0, 1], with 1 the best, "
            f"found {result!r:.100}"
        )
    return float(result)


def _comparable(texts: Sequence[str], references: References) -> tuple[list[str], list[list[str]]]:
    if not texts or len(texts) != len(references):
        raise InputError(f"cannot score {len(texts)} texts against {len(references)} references")
    for at, refs in enumerate(references):
        if isinstance(refs, str) or not len(refs):
            raise InputError(f"text {at + 1} needs a list of references, found {refs!r:.100}")
    return list(map(_tidy, texts)), [list(map(_tidy, refs)) for refs in references]


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _scorers() -> dict[str, Any]:
    require_libraries("Scoring text", "sacrebleu")
    from sacrebleu import BLEU, CHRF

    return {"chrf": CHRF(), "bleu": BLEU(force=True)}  # `force` only silences a warning.


def _streams(references: References) -> list[tuple[Any, ...]]:
    """Every text's first reference, then every text's second, as sacreBLEU takes them.

    It passes over None, whereas an empty text would count as the shortest reference.
    """
    return list(zip_longest(*references))


def _matches(texts: Sequence[str], references: References) -> list[bool]:
    return [text in refs for text, refs in zip(texts, references, strict=True)]


def collapse_reason(
    texts: Sequence[str], sources: Sequence[str], references: References
) -> str | None:
    """Why the texts are mostly empty, identical or copied where references are not, if they are.

    Args:
        sources: Each row's own text that went into its prompt.
    """
    if not texts:
        return None
    rows = list(zip(texts, sources, references, strict=True))
    empty = fmean(_is_empty(text, refs) for text, _, refs in rows)
    usual = fmean(any(not reference.strip() for reference in refs) for refs in references)
    if empty - usual >= _MARGIN:
        return f"{empty:.0%} of the outputs are empty, against {usual:.0%} of the references"

    commonest, uses = Counter(map(_plain, texts)).most_common(1)[0]
    counts = Counter(plain for refs in references for plain in set(map(_plain, refs)))
    same, usual = uses / len(texts), max(counts.values(), default=0) / len(texts)
    if len(texts) >= _FEWEST_TO_BE_IDENTICAL and same - usual >= _MARGIN:
        shown = next(text for text in texts if _plain(text) == commonest)
        return (
            f"{same:.0%} of the outputs are the same text, {shown!r:.80}, where the commonest "
            f"reference fits {usual:.0%} of the rows"
        )

    copied = fmean(_is_copy(text, source) for text, source, _ in rows)
    usual = fmean(
        any(_is_copy(reference, source) for reference in refs) for _, source, refs in rows
    )
    if copied - usual >= _MARGIN:
        return (
            f"{copied:.0%} of the outputs copy their input, against {usual:.0%} of the references"
        )
    return None


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text).casefold())


def _plain(text: str) -> str:
    """The text without case and punctuation, unless punctuation is all that it has."""
    return " ".join(_words(text)) or text.strip()


def _is_empty(text: str, references: Sequence[str]) -> bool:
    """A lone full stop is as empty as nothing, unless the row's answer is made of signs too."""
    return not text.strip() or (not _words(text) and all(map(_words, references)))


def _is_copy(text: str, source: str) -> bool:
    """Whether the text has its source's words and no others, in any order and however often."""
    words = set(_words(text))
    return bool(words) and words == set(_words(source))

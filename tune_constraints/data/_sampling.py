"""Random samples that depend only on the seed and the number of rows."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tune_constraints.core import InputError
from tune_constraints.core._corrections import WHOLE_FILES, use_correction
from tune_constraints.data._source import Source, describe

logger = logging.getLogger(__name__)


def sample(source: Source, rows: Sequence[int], taken: frozenset[int] = frozenset()) -> list[int]:
    """Draw the sample that `source` asks for from `rows`, avoiding `taken`, in file order."""
    if not rows:
        raise InputError(f"{describe(source)}: has no usable rows")
    size = source.limit or max(1, round(len(rows) * (source.fraction or 1)))
    # RandomState's stream, unlike Generator's, is the same in every version of NumPy.
    order = np.random.RandomState(source.seed).permutation(len(rows)).tolist()
    left = [rows[at] for at in order if rows[at] not in taken]
    if not left:
        raise InputError(
            f"the other splits take all of {describe(source)}, so nothing is left; give their "
            "samples a smaller `limit` or `fraction`, or use another file here"
        )
    if source.limit and size > len(left):
        logger.info("%s: `limit` is %d, and %d are available", describe(source), size, len(left))
    elif source.fraction and size > len(left) + 1:  # Shares that add up to 1 may be a row short.
        message = "%s: `fraction` is %d rows, and the other splits leave %d"
        logger.info(message, describe(source), size, len(left))
    return sorted(left[:size])


def keep_apart(splits: Mapping[str, Sequence[Source] | None]) -> dict[str, list[Source]]:
    """The sources of each split that is given, such that no other split has a sample's rows.

    `train` is drawn after the other labelled splits, so that its size does not change their
    samples. A labelled source with no `limit` or `fraction` gets the rows that are left, and
    `unlabelled` those that the samples and `train` leave.
    """
    given = {name: list(sources) for name, sources in splits.items() if sources is not None}
    labelled = [name for name in given if name != "unlabelled"]
    samples: dict[str, list[Source]] = {}

    def drawn(besides: str) -> list[Source]:
        return [
            source
            for name, split_samples in samples.items()
            if name != besides
            for source in split_samples
        ]

    for name in sorted(labelled, key=lambda name: name == "train"):
        given[name] = [_avoiding(s, drawn(name)) if _is_sample(s) else s for s in given[name]]
        samples[name] = list(filter(_is_sample, given[name]))
    for name in labelled:
        for at, source in enumerate(given[name]):
            overlaps = not _is_sample(source) and avoided_by(source, drawn(name))
            if overlaps and use_correction(WHOLE_FILES):
                given[name][at] = _avoiding(source, drawn(name))
    if "unlabelled" in given:
        taken = [*drawn("train"), *given.get("train", ())]
        given["unlabelled"] = [_avoiding(source, taken) for source in given["unlabelled"]]
    return given


def avoided_by(source: Source, after: Sequence[Source] = ()) -> list[Source]:
    """The sources of the same file or split whose rows `source` leaves out."""
    return [other for other in (*after, *source._avoids) if _origin(other) == _origin(source)]


def taken_by(
    after: Sequence[Source], source: Source, rows_of: Callable[[Source], Sequence[int]]
) -> frozenset[int]:
    """The rows of `source` in the samples of `after`, and of the splits drawn before it."""
    samples: dict[int, list[int]] = {}

    def taken(others: Sequence[Source]) -> frozenset[int]:
        for other in others:
            if id(other) not in samples:
                samples[id(other)] = sample(other, rows_of(other), taken(avoided_by(other)))
        return frozenset(row for other in others for row in samples[id(other)])

    return taken(avoided_by(source, after))


def _avoiding(source: Source, others: Sequence[Source]) -> Source:
    copy = source.model_copy()
    copy._avoids = (*source._avoids, *others)
    return copy


def _is_sample(source: Source) -> bool:
    return source.limit is not None or source.fraction is not None


def _origin(source: Source) -> tuple[object, ...]:
    place = Path(source.path or source.hub or "").resolve()
    return place, source.split, source.config, source.revision or "main", source.sheet

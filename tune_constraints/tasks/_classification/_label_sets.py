"""The set of labels in a cell: a list, an annotation tool's object, or names with a separator."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from tune_constraints._corrected import refuse_ambiguous
from tune_constraints.data import Records, as_list

logger = logging.getLogger(__name__)

_SEPARATORS = "|;,"
# doccano's separator. Names such as C# and FOOD#PRICE have it too, so it needs more evidence.
_HASH = "#"
_BRACKETS = ("[]", "{}")
_ANY_SEPARATOR = re.compile(r"\s*[|;,#/+&\s]\s*")
_FLAGS = {"0", "1", "0.0", "1.0"}


def listed(cell: Any) -> list[Any] | None:
    """The items of a cell that is a list, or Label Studio's `{"choices": [...]}`."""
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict) and cell.keys() == {"choices"}:
        cell = cell["choices"]
    return as_list(cell)


class LabelSets:
    """Splits the cells of one data set, all at the same separator.

    Args:
        cells: The label cells of every labelled split.
        whole: Names that are never split.
        separator: By default the first of `|`, `;` and `,` that occurs outside those names.
    """

    def __init__(self, cells: Iterable[Any], whole: Iterable[str], separator: str | None) -> None:
        self._whole = {name.casefold() for name in whole}
        self._longest = max(map(len, self._whole), default=0)
        texts = {cell for cell in cells if isinstance(cell, str)}
        self._plain = sorted(cell for cell in texts if listed(cell) is None)
        self._is_given = separator is not None
        self._separator = separator or self._find_separator()

    def report(self, multi_label: bool) -> None:
        """Say how cells are split. If they are not, refuse those that look like sets."""
        example = self._example(self._separator) if self._separator else None
        if example and not multi_label:
            refuse_ambiguous(
                f"task.data: a cell such as {example!r:.80} may be one label or several. Set "
                "`multi_label: true` for several, or `multi_label: false` for one"
            )
        elif example and not self._is_given:
            level = logging.WARNING if self._separator == _HASH else logging.INFO
            message = "%r seems to part labels, so cells such as %r are split (see `separator`)"
            logger.log(level, message, self._separator, example)
        elif multi_label and not self._separator and (example := self._example(_HASH)):
            message = "Labels such as %r count as one; if '#' parts labels, set `separator: '#'`"
            logger.warning(message, example)

    def report_unsplit(self, labels: Iterable[str], multi_label: bool) -> None:
        """Warn of a label that consists of other labels, with a mark that `report` passed over."""
        names = {label.casefold(): label for label in labels}
        known = names.keys() | self._whole
        for folded, label in sorted(names.items()):
            if folded in self._whole or (not multi_label and self._separator in set(label)):
                continue
            parts = _ANY_SEPARATOR.split(folded)
            if len(parts) > 1 and known.issuperset(parts):
                mark = _ANY_SEPARATOR.findall(label)[0].strip() or " "
                logger.warning(
                    "The label %r looks like a set of labels, and counts as one. If %r parts "
                    "labels, set `separator: %r`; if not, list the labels under `labels`",
                    label,
                    mark,
                    mark,
                )
                return

    def labels(self, records: Records, at: int) -> list[str]:
        """The labels that apply to a record."""
        cell = records.values["label"][at]
        items = listed(cell)
        if isinstance(cell, str) and cell.casefold() in self._whole:
            items = [cell]
        elif items is None and isinstance(cell, str):
            items = [None] if _is_markup(cell) else [*self._split(cell, self._separator)]
        elif items is None:
            items = [] if cell is None or cell != cell else [cell]
        if not all(isinstance(item, str | int | float) for item in items):
            raise records.error(
                at,
                f"expected a list of label names, found {cell!r:.80}. Write them as a JSON list, "
                'such as ["a", "b"], or with a separator, such as a|b',
            )
        written = [str(item).strip() for item in items]
        if set(written) <= _FLAGS and len(set(written)) < len(written):
            raise records.error(
                at,
                f"expected the labels that apply, found the flags {cell!r:.80}. List their names, "
                "or give each label a column and set `label_columns`",
            )
        known = (name for name in written if name and not records.lacks_gold(at, "label", name))
        return [records.label(at, "label", name) for name in known]

    def _find_separator(self) -> str | None:
        marks = [
            mark
            for mark in _SEPARATORS
            if any(len(self._split(cell, mark)) > 1 for cell in self._plain)
        ]
        if marks:
            return next(filter(self._occurs_between_names, marks), marks[0])
        alone = {cell.casefold() for cell in self._plain} | self._whole
        split = (self._split(cell, _HASH) for cell in self._plain)
        sets = [parts for parts in split if len(parts) > 1]
        if all(map(all, sets)) and any(p.casefold() in alone for parts in sets for p in parts):
            return _HASH
        return None

    def _occurs_between_names(self, mark: str) -> bool:
        names = sorted((name for name in self._whole if mark in name), key=len, reverse=True)
        for cell in self._plain:
            rest = cell.casefold()
            for name in names:
                rest = rest.replace(name, "")
            if mark in rest:
                return True
        return False

    def _example(self, mark: str) -> str | None:
        for cell in self._plain:
            if sum(map(bool, self._split(cell, mark))) > 1:
                return cell
        return None

    def _split(self, cell: str, mark: str | None) -> Sequence[str]:
        """The names between the marks, taking the longest whole name at each place."""
        pieces = cell.split(mark) if mark else [cell]
        names, start = [], 0
        while start < len(pieces):
            end = start + 1
            for stop in range(start + 2, len(pieces) + 1):
                joined = (mark or "").join(pieces[start:stop]).strip()
                if len(joined) > self._longest:
                    break
                if joined.casefold() in self._whole:
                    end = stop
            names.append((mark or "").join(pieces[start:end]).strip())
            start = end
        return names


def _is_markup(cell: str) -> bool:
    """Whether a cell is printed data that is no list of names, and would split into scraps."""
    if cell.startswith(("('", '("')):
        return cell.endswith(")")
    is_bracketed = cell[:1] + cell[-1:] in _BRACKETS and cell[-1] not in cell[:-1]
    return (is_bracketed and "," in cell) or cell.startswith(('{"', "{'", "[{", "[[", '["', "['"))

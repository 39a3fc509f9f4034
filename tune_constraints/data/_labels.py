"""What a label in a file means: its text as written, unless a setting renames it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tune_constraints.core import InputError
from tune_constraints.data._cells import as_integer, as_list

# pandas and spreadsheets write -1 as -1.0 in a column that has an empty cell.
_NO_GOLD = re.compile(r"-1([.,]0+)?")


@dataclass(frozen=True)
class Spelling:
    """How one column spells its labels.

    Attributes:
        names: The names of its integers, from `label_names` or from the file.
        renamed: Its source's `label_map`.
    """

    names: dict[int, str] | None
    renamed: Mapping[str, str]

    def label(self, value: Any) -> str:
        """The label that a cell, or an item of its list, stands for."""
        text = str(value).strip()
        if text not in self.renamed:
            text = self._named(text)
        return self.renamed.get(text, text)

    def lacks_gold(self, cell: Any) -> bool:
        """Whether a cell holds -1 and nothing else. `label_map` can make -1 a label, or any -1."""
        items = as_list(cell) or [cell]
        return all(map(self._means_no_gold, items))

    def _means_no_gold(self, value: Any) -> bool:
        text = str(value).strip()
        if _NO_GOLD.fullmatch(text):
            return text not in self.renamed
        number = as_integer(text) if self.names and text not in self.renamed else None
        if self.names and number is not None:
            text = self.names.get(number, text)
        return self.renamed.get(text) == "-1"

    def _named(self, text: str) -> str:
        number = as_integer(text)
        if self.names is None or number is None:
            return text
        if text != str(number) and text in self.names.values():
            return text
        if number in self.names:
            return self.names[number]
        if str(number) in self.names.values():
            return str(number)
        known = ", ".join(f"{key} is {name}" for key, name in list(self.names.items())[:40])
        raise InputError(f"label {number} has no name ({known}); set `label_names`")

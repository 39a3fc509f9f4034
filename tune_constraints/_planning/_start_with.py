"""The configurations that the user wants tried first."""

from collections.abc import Mapping, Sequence
from typing import Any

from tune_constraints._planning._domain import Domain
from tune_constraints._planning._options import OptionDomains
from tune_constraints._records import CELL, Cell, Params
from tune_constraints._wording import unknown
from tune_constraints.core import InputError


class GivenConfiguration:
    """One entry of `search.start_with`. Its values may lie outside the ranges that are searched."""

    def __init__(self, values: Mapping[str, Any], options: OptionDomains, setting: str) -> None:
        self._setting = setting
        self._axes = {key: value for key, value in values.items() if key in CELL}
        self._options = options.parse({k: v for k, v in values.items() if k not in CELL}, setting)
        for key, domain in self._options.items():
            if not domain.is_fixed:
                raise InputError(f"{setting}.{key}: expected one value, found {domain}")

    def within(
        self, domains: Mapping[Cell, Mapping[str, Domain]], excluded: Mapping[str, Sequence[Cell]]
    ) -> Params:
        """The whole configuration. An option that is not given has its `typical` value."""
        cell = self._cell(list(domains), excluded)
        if extra := sorted(self._options.keys() - domains[cell].keys()):
            raise InputError(
                f"{self._setting}.{extra[0]} is not among the options that the space gives {cell}: "
                f"{', '.join(domains[cell])}. Remove it, or add it to `space`."
            )
        chosen = {**domains[cell], **self._options}
        return cell.params() | {key: domain.typical for key, domain in chosen.items()}

    def _cell(self, legal: Sequence[Cell], excluded: Mapping[str, Sequence[Cell]]) -> Cell:
        """An axis may be left out where the space leaves no choice."""
        matching = list(filter(self._matches, legal))
        if len(matching) == 1:
            return matching[0]
        if matching:
            undecided = [key for key in CELL if len({getattr(c, key) for c in matching}) > 1]
            keys = " and ".join(undecided)
            raise InputError(f"{self._setting} fits {len(matching)} cells; also give its {keys}")
        for reason, cells in excluded.items():
            if any(map(self._matches, cells)):
                raise InputError(f"{self._setting} is not a legal cell: {reason}")
        name = "/".join(map(str, self._axes.values()))
        raise InputError(f"{self._setting}: in the space, {unknown('cell', name, map(str, legal))}")

    def _matches(self, cell: Cell) -> bool:
        """An exploration may be spelled as the tables show it, as in `sampling-10`."""
        shown = cell.values()
        return all(value in (getattr(cell, k), shown.get(k)) for k, value in self._axes.items())

"""A sweep's space as the `param_space` of a user's own `Tuner`."""

from typing import Any

from ray import tune

from tune_constraints._planning import Domain, Space
from tune_constraints._records import Cell, Params
from tune_constraints.core import InputError


class FlatSpace:
    """The conditional space without its conditions, which stock searchers cannot express."""

    def __init__(self, space: Space) -> None:
        self._domains = space.domains
        self._names: dict[tuple[str, Domain], str] = {}
        for domains in space.domains.values():
            for key, domain in domains.items():
                if not domain.is_fixed and (key, domain) not in self._names:
                    earlier = sum(other == key for other, _ in self._names)
                    self._names[key, domain] = f"{key}@{earlier + 1}" if earlier else key

    def param_space(self) -> dict[str, Any]:
        """`cell`, and each varying option. Its further domains are `KEY@2`, `KEY@3` and so on."""
        makers = {
            "choice": lambda *values: tune.choice(list(values)),
            "log": tune.loguniform,
            "uniform": tune.uniform,
            "int": lambda low, high: tune.randint(low, high + 1),
        }
        options = {name: makers[d.kind](*d.values) for (_, d), name in self._names.items()}
        return {"cell": tune.choice([str(cell) for cell in self._domains]), **options}

    def params(self, config: dict[str, Any]) -> Params:
        """The configuration that a draw from `param_space` stands for."""
        cells: dict[Any, Cell] = {str(cell): cell for cell in self._domains}
        if config.get("cell") not in cells:
            raise InputError(f"config['cell'] must be one of {list(cells)}, found {config!r:.200}")
        cell = cells[config["cell"]]
        params = cell.params()
        for key, domain in self._domains[cell].items():
            value = domain.values[0] if domain.is_fixed else config[self._names[key, domain]]
            params[key] = value.item() if hasattr(value, "item") else value
        return params

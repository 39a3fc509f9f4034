"""The built-in tasks by name. Each is imported when it is asked for."""

from pkgutil import resolve_name

from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown
from tune_constraints.training import Task

_HOMES = {
    "nli": "tune_constraints.tasks._nli:NLI",
    "srl": "tune_constraints.tasks._srl:SRL",
    "ste": "tune_constraints.tasks._ste:STE",
    "classification": "tune_constraints.tasks._classification:Classification",
    "tagging": "tune_constraints.tasks._tagging:Tagging",
    "generation": "tune_constraints.tasks._generation:Generation",
}

BUILT_IN_TASKS = tuple(_HOMES)
"""The names that `task.name` takes, besides references to classes."""


def built_in_task(name: str) -> type[Task]:
    """The class of a built-in task, for `Trainer`. Its `Options` are its keys under `task`."""
    if name not in _HOMES:
        raise InputError(unknown("task", name, _HOMES))
    return resolve_name(_HOMES[name])

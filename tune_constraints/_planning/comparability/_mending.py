"""Which changes `--rescore` answers: those that may leave training as it was."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tune_constraints._planning._plan import Plan
from tune_constraints._planning.comparability._changes import changes
from tune_constraints._records import TrialRecord
from tune_constraints._store import Manifest, Provenance, parse_quietly, syntax

MEASURING = ("code", "objective.metric")
"""The keys of `Manifest.comparable` that mending a metric changes."""

_TRAINING_METHODS = frozenset(
    (
        "model",
        "initialise",
        "collate",
        "forward",
        "loss",
        "supervised_loss",
        "loss_denominator",
        "build_optimizer",
        "build_scheduler",
    )
)


def changes_to_training(
    old: Manifest, new: Manifest, plan: Plan, records: Iterable[TrialRecord]
) -> list[str]:
    """A clause for each change, since the last run or any completed trial, that no metric explains.

    The functions that a training method calls are not followed.
    """
    found = changes(old, new, plan, MEASURING) + _changed_methods(old, new)
    completed = {record.provenance: record for record in records if record.status == "completed"}
    for before in map(old.provenance_of, completed.values()):
        # A trial that ran out of patience stays as it was when the epochs are raised.
        found += changes(before, new, plan, (*MEASURING, "train.epochs"))
        found += _changed_methods(before, new)
    return list(dict.fromkeys(found))


def _changed_methods(old: Provenance, new: Provenance) -> list[str]:
    found = []
    for file in sorted(old.code.keys() & new.code.keys()):
        before, after = _training_methods(old.code[file]), _training_methods(new.code[file])
        found += [
            f"`{name}` in {file} has changed, and training uses it"
            for name in sorted(_TRAINING_METHODS)
            if before[name] != after[name]
        ]
    return found


def _training_methods(text: str) -> dict[str, list[Any]]:
    """The syntax of the methods of each of those names, in any class of a file."""
    methods = defaultdict(list)
    try:
        classes = [node for node in ast.walk(parse_quietly(text)) if isinstance(node, ast.ClassDef)]
    except (SyntaxError, ValueError):  # A file that is named in an import, and never imported.
        classes = []
    for node in classes:
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name in _TRAINING_METHODS:
                methods[method.name].append(syntax(method))
    return methods

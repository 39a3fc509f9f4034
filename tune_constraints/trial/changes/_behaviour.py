"""Whether edited code still trains as the stored code did, decided by running both.

Each takes the first steps of a few trials, and must reach the same weights and optimiser state. Two
things can matter later although they do not in those steps, and so must be written alike: the
statements that the steps skipped, and the functions that judge their outputs.
"""

import ast
import inspect
import sys
import threading
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tune_constraints.algorithms import built_in_values
from tune_constraints.core import InputError, LoadContext
from tune_constraints.core._records import AXES, Params, TrialRecord, digest
from tune_constraints.core._spec import SweepSpec
from tune_constraints.devices._gpus import GpuJob
from tune_constraints.devices._seeding import keeping_generators
from tune_constraints.store._fingerprints import parse_quietly, syntax
from tune_constraints.store._folder import Setup
from tune_constraints.store._manifest import Manifest
from tune_constraints.training import Data
from tune_constraints.trial._plan import Plan
from tune_constraints.trial._recipe import Recipe
from tune_constraints.trial.changes._changes import EDITS, Change, Kind
from tune_constraints.trial.changes._rule_fingerprint import describe_code
from tune_constraints.trial.user_code._loading import UserCode, stored_code, user_errors

_STEPS = 6
_TOLERANCE = {"cpu": 1e-6, "cuda": 0.05}  # Some CUDA kernels add in no fixed order.


class Behaviour(NamedTuple):
    """What the first steps did.

    Attributes:
        states: For each trial and tensor: its norm and one projection, at first and as it moved.
        untried: The statements that did not run in the functions that did, by function.
        functions: The code of the task's function options that were called, by name.
        files: The names of the files that were read.
    """

    states: list[dict[str, list[float]]]
    untried: dict[str, str]
    functions: dict[str, str]
    files: list[str]
    device: str


def changes_to_training(
    changes: Sequence[Change], setup: Setup, plan: Plan, data: Data, context: LoadContext
) -> list[Change]:
    """How the changes to code, or to a file that it reads, affect training."""
    edited = {(change.kind, change.name) for change in changes if change.kind in EDITS}
    if not edited:
        return []
    old = setup.manifest
    configurations = _representative_configurations(setup.records, plan)
    spec = SweepSpec.parse(old.spec)
    # The space of the sweep file may have lost a class that the trials used.
    now = spec.model_copy(update={"task": plan.spec.task, "objective": plan.spec.objective})
    code = old.code | plan.code.files
    try:
        for name in plan.code.installed.keys() - old.installed.keys():
            if (Kind.CODE, name) in edited:
                raise InputError(f"the folder has no copy of {name}")
        (before,) = context.map(_FirstSteps(spec, old.code, old, configurations, True), [data])
        (after,) = context.map(_FirstSteps(now, code, old, configurations, False), [data])
    except InputError as error:
        return [Change(Kind.TRAINING, f"the old and the new code could not be compared: {error}")]
    reasons = [f"training reads {name}" for name in after.files if (Kind.FILE, name) in edited]
    for kind in ("functions", "untried"):
        old_code, new_code = getattr(before, kind), getattr(after, kind)
        names = [
            name for name in sorted(old_code | new_code) if old_code.get(name) != new_code.get(name)
        ]
        reasons += [f"training uses `{name}`, which has changed" for name in names]
    tolerance = _TOLERANCE[after.device]
    if not all(
        _is_close(*pair, tolerance) for pair in zip(before.states, after.states, strict=True)
    ):
        reasons.append("the first steps of training give other weights")
    return [Change(Kind.TRAINING, reason) for reason in reasons]


def _representative_configurations(records: Iterable[TrialRecord], plan: Plan) -> list[Params]:
    """Few configurations that run all the user's classes, and each kind of model."""
    chosen, covered = [], set[object]()
    for record in sorted(records, key=lambda trial: trial.cell.is_baseline):
        params = record.params
        user_classes = {
            (k, params[k])
            for k in AXES
            if params.get(k, "none") not in (*built_in_values(k), "none")
        }
        options = {k: params.get(k) for k in plan.task.model_options}
        kinds = {(k, v) for k, v in options.items() if isinstance(v, str | bool)}
        if record.status in ("completed", "pruned") and not covered >= {
            *user_classes,
            *kinds,
            "any",
        }:
            covered |= {*user_classes, *kinds, "any"}
            chosen.append(params)
    return chosen


class _FirstSteps(GpuJob):
    """From the data to the `Behaviour` of some code, with the `stored` installed modules or not."""

    def __init__(
        self,
        spec: SweepSpec,
        files: Mapping[str, str],
        manifest: Manifest,
        configurations: Sequence[Params],
        stored: bool,
    ) -> None:
        self._spec, self._files, self._configurations = spec, dict(files), configurations
        self._origins, self._installed = manifest.origins, manifest.installed if stored else {}

    @keeping_generators()
    def __call__(self, data: Data) -> Behaviour:
        with stored_code(self._files, self._origins, self._installed) as code:
            recipe, states = Recipe(self._spec, self._files, code), []
            with code.read_files.watching(), user_errors("the task failed"):
                task = recipe.task({})
                is_large = task.mixed_precision or task.too_large_to_probe
                device = "cuda" if is_large and torch.cuda.is_available() else "cpu"
                for params in self._configurations:
                    recipe.algorithm(params)  # Imports the user's classes, ahead of the trace.
                with _tracing(code) as lines:
                    for params in self._configurations:
                        states.append(_first_steps(recipe, data, params, device))
            functions = {
                function.__name__: digest(describe_code(function))
                for function in code.functions
                if getattr(inspect.unwrap(function), "__code__", None) in lines
            }
            files = list(code.read_files.fingerprints())
            return Behaviour(states, _untried(lines), functions, files, device)


def _first_steps(recipe: Recipe, data: Data, params: Params, device: str) -> dict[str, list[float]]:
    trainer = recipe.probe(data, params, _STEPS, device)
    first = {f"model.{name}": _summary(value) for name, value in trainer.model.named_buffers()}
    weights = {
        f"model.{k}": v.detach().clone()
        for k, v in trainer.model.named_parameters()
        if v.requires_grad
    }
    first |= {name: _summary(value) for name, value in weights.items()}
    state = {
        name: [abs(value), value] for name, value in trainer.train_epoch().items() if "loss" in name
    }
    for name, value in trainer.state_dict(copy=False).items():
        state[name] = _summary(value.detach() - weights[name] if name in weights else value)
    return state | {f"first.{name}": value for name, value in first.items()}


def _summary(tensor: Tensor) -> list[float]:
    flat = tensor.detach().to_dense().flatten().double()
    pattern = torch.arange(len(flat), device=flat.device, dtype=flat.dtype).square().sin()
    return [float(flat.norm()), float(flat @ pattern)]


def _is_close(
    old: Mapping[str, list[float]], new: Mapping[str, list[float]], tolerance: float
) -> bool:
    return old.keys() == new.keys() and all(
        abs(a - b) <= tolerance * old[name][0] or repr(a) == repr(b)  # Infinities are equal.
        for name in old
        for a, b in zip(old[name], new[name], strict=True)
    )


@contextmanager
def _tracing(code: UserCode) -> Iterator[dict[CodeType, set[int]]]:
    """The lines that ran, of each of the user's functions that did."""
    lines: dict[CodeType, set[int]] = defaultdict(set)

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "call" and not code.owns(frame):
            return None
        lines[frame.f_code].add(frame.f_lineno)
        return trace

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


def _untried(lines: Mapping[CodeType, set[int]]) -> dict[str, str]:
    ran_in: dict[str, set[int]] = defaultdict(set)
    for code, line_numbers in lines.items():
        ran_in[code.co_filename] |= line_numbers
    untried: dict[str, list[Any]] = defaultdict(list)
    for file, ran in ran_in.items():
        if not Path(file).is_file():  # Code that a library generated, such as a dataclass's.
            continue
        entered = {(c.co_name, c.co_firstlineno) for c in lines if c.co_filename == file}
        with tokenize.open(file) as source:
            tree = parse_quietly(source.read())
        for node in ast.walk(tree):
            if not isinstance(node, ast.FunctionDef):
                continue
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if (node.name, first_line) in entered:
                untried[node.name] += syntax(list(_skipped_statements(node, ran)))
    return {name: digest(statements) for name, statements in untried.items() if statements}


def _skipped_statements(parent: ast.AST, ran: set[int]) -> Iterator[ast.stmt]:
    """A statement with some that did not run counts whole, since its condition decides on them."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and not all(
            isinstance(inner, ast.Raise | ast.Global | ast.Nonlocal)
            or not syntax([inner])
            or not ran.isdisjoint(range(inner.lineno, (inner.end_lineno or inner.lineno) + 1))
            for inner in ast.walk(node)
            if isinstance(inner, ast.stmt)
        ):
            yield node

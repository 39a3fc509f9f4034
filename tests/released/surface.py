"""The public surface as plain data: a name for each entry, and the facts that users rely on.

It reaches everything through public names, and records neither annotations nor where a thing is
defined. To store a release's surface, and the list of its entries that the release's docs and
examples do not show: PYTHONPATH=. python tests/released/surface.py FIXTURES.
"""

import ast
import importlib
import inspect
import io
import json
import logging
import math
import pkgutil
import re
import sys
import textwrap
import typing
from contextlib import redirect_stdout, suppress
from enum import Enum
from pathlib import Path
from unittest import mock

import typer
import yaml
from pydantic import BaseModel

import tune_constraints
from tune_constraints import InputError, algorithms, analysis, cli
from tune_constraints.core import Settings, TrainOptions
from tune_constraints.sweep import TunePieces
from tune_constraints.training import Task

PACKAGE = "tune_constraints"
OPERATORS = ["call", "len", "iter", "getitem", "and", "or", "invert", "rshift", "enter", "exit"]
BOUNDS = {"ge": "least", "gt": "least", "min_length": "least"}
BOUNDS |= {"le": "most", "lt": "most", "max_length": "most"}


def plain(value):
    """A default or a constant as JSON, the same wherever its class is defined."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, Path):
        return value.as_posix()
    return "<object>"


# Python


def python_names():
    packages = [PACKAGE]
    for module in pkgutil.iter_modules(tune_constraints.__path__):
        if not module.name.startswith("_"):
            packages.append(f"{PACKAGE}.{module.name}")
    entries, public = {}, {}
    for package in packages:
        module = importlib.import_module(package)
        entries[package] = {}
        for name in getattr(module, "__all__", ()):
            public[f"{package}.{name}"] = getattr(module, name)
    for name, value in public.items():
        if inspect.isclass(value):
            entries |= class_entries(name, value, public)
        elif inspect.isfunction(value):
            entries[name] = {"parameters": parameters(value)}
        elif isinstance(value, int | str | tuple | list):
            entries[name] = {"value": plain(value)}
        else:
            entries[name] = {}
    return entries


def parameters(function, skip=0):
    found = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        facts = {"name": parameter.name, "kind": parameter.kind.name.lower()}
        if parameter.default is not parameter.empty:
            facts["default"] = plain(parameter.default)
        found.append(facts)
    return found


def class_entries(name, cls, public):
    parents = [key for key, other in public.items() if any(other is c for c in cls.__mro__[1:])]
    parents += [c.__name__ for c in cls.__mro__[1:-1] if c.__module__ == "builtins"]
    facts = {
        "parents": sorted(parents),
        "abstract": sorted(vars(cls).get("__abstractmethods__", ())),
    }
    entries = {name: facts}
    if issubclass(cls, BaseModel):
        entries |= settings_keys(cls, f"{name}.")
    else:
        with suppress(ValueError):  # An exception that adds nothing has no signature.
            facts["parameters"] = parameters(cls)
    if issubclass(cls, tuple):
        facts["unpacks_to"] = list(cls._fields)
    for owner in reversed(cls.__mro__):
        if owner.__module__.partition(".")[0] == PACKAGE:
            for attribute in attributes(owner):
                entries.setdefault(f"{name}.{attribute}", {})
            for member, value in vars(owner).items():
                if is_public_member(cls, member):
                    entries |= member_entries(f"{name}.{member}", value)
    return entries


def is_public_member(cls, member):
    if issubclass(cls, BaseModel) and hasattr(BaseModel, member):
        return False
    return not member.startswith("_") or member in [f"__{name}__" for name in OPERATORS]


def member_entries(name, value):
    if isinstance(value, classmethod | staticmethod):
        skip = 1 if isinstance(value, classmethod) else 0
        return {name: {"parameters": parameters(value.__func__, skip), "on_class": True}}
    if inspect.isfunction(value):
        return {name: {"parameters": parameters(value, skip=1)}}
    if inspect.isclass(value) and issubclass(value, BaseModel):
        return {name: {}} | settings_keys(value, f"{name}.")
    if isinstance(value, bool | str):
        return {name: {"value": value}}
    return {name: {}}


def attributes(cls):
    """The public names that a class declares, or that its constructor sets on `self`."""
    names = set(inspect.get_annotations(cls))
    with suppress(KeyError, OSError, TypeError):  # It may have no constructor that was written.
        tree = ast.parse(textwrap.dedent(inspect.getsource(vars(cls)["__init__"])))
        for node in ast.walk(tree):
            stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if stored and ast.unparse(node.value) == "self":
                names.add(node.attr)
    return sorted(name for name in names if not name.startswith("_"))


# Sweep files


def settings_keys(cls, prefix):
    """Every key of a block, and of the blocks within it."""
    entries = {}
    for key, field in cls.model_fields.items():
        facts = {"required": field.is_required()}
        if not field.is_required() and field.default_factory is None:
            facts["default"] = plain(field.default)
        for limit in field.metadata:
            for kind, side in BOUNDS.items():
                if hasattr(limit, kind):
                    facts[side] = [getattr(limit, kind), kind not in ("gt", "lt")]
        entries[prefix + key] = facts
        for part in parts_of(field.annotation):
            if typing.get_origin(part) is typing.Literal:
                facts["choices"] = sorted([*facts.get("choices", ()), *typing.get_args(part)])
            elif inspect.isclass(part) and issubclass(part, BaseModel):
                entries |= settings_keys(part, f"{prefix}{key}.")
    return entries


def parts_of(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts_of(argument)


def subclasses(cls):
    for child in cls.__subclasses__():
        yield child
        yield from subclasses(child)


class Built(BaseException):
    """Carries a task out of the code that was about to load its data."""


def task_of(file):
    def stop(task, *arguments, **options):
        raise Built(task)

    try:
        with mock.patch.object(Task, "__init__", stop):
            TunePieces(file)
    except Built as built:
        return built.args[0]
    raise AssertionError(f"{file} built no task")


def sweep_file_keys(fixtures):
    blocks = {"task", "space", "search", "train"}
    (whole,) = {cls for cls in subclasses(Settings) if blocks <= cls.model_fields.keys()}
    entries = settings_keys(whole, "")
    files = {}
    for file in sorted(fixtures.glob("*.yaml")):
        task = yaml.safe_load(file.read_text())["task"]
        if isinstance(task, dict):
            files.setdefault(task["name"], file)
    for name, file in files.items():
        task = task_of(file)
        entries[f"task[{name}]"] = {"searchable": sorted(task.model_options)}
        entries |= settings_keys(task.Options, f"task[{name}].")
    return entries | space_keys()


def space_keys():
    """Each spelling that `space` accepts, found by giving it to a small task."""
    cell = {"loss": "real", "exploration": "sampling", "integration": "static"}
    tried = {
        "samples": {"samples": [1, 2]},
        "lambda": {"lambda": 0.5},
        "when": {"when": {"real": {"lr": 0.1}}},
        "group_weights": {"group_weights": {"count": {"labelled": 0.5}}},
        "group_weights.GROUP": {"group_weights.count": 0.5},
    }
    for kind in ("log", "uniform", "int"):
        tried[f"KEY.{kind}"] = {"weight" if kind != "int" else "hidden": {kind: [2, 4]}}
    for key in TrainOptions.model_fields:
        tried[key] = {key: "float32" if key == "precision" else 1}
    values = {}
    tried["loss[none]"] = {"loss": "none"}
    axes = [algorithms.Loss, algorithms.Exploration, algorithms.Integration]
    for cls in (getattr(algorithms, name) for name in algorithms.__all__):
        for axis in axes:
            if inspect.isclass(cls) and issubclass(cls, axis) and hasattr(cls, "name"):
                key = axis.__name__.lower()
                name = f"{key}[{cls.name}]"
                tried[name] = {key: [cell[key], cls.name]}
                values[name] = settings_keys(cls.Options, f"space.{name}.")
    entries = {}
    task = {"name": "ste", "train_size": 4, "eval_size": 4, "hidden": 2}
    for name, space in tried.items():
        with suppress(InputError):
            TunePieces({"task": task, "space": cell | space})
            entries |= {f"space.{name}": {}} | values.get(name, {})
    return entries


# The command line


def command_line():
    """The command that `main` runs, with the logger that `main` takes over left as it was."""
    logger = logging.getLogger(PACKAGE)
    before = logger.handlers, logger.propagate, logger.level
    try:
        with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
            cli.main()
    finally:
        logger.handlers, logger.propagate = before[:2]
        logger.setLevel(before[2])
    return typer.main.get_command(call.call_args.args[0])


def commands():
    root = command_line()
    entries = {}
    for name, command in {"": root, **root.commands}.items():
        name = f"tune-constraints {name}".strip()
        entries[name], place = {}, 0
        for parameter in command.params:
            facts = {"required": parameter.required, "default": plain(parameter.default)}
            if parameter.multiple or parameter.nargs == -1:
                facts["repeats"] = True
            kind = parameter.type_descriptor.annotation
            if inspect.isclass(kind) and issubclass(kind, Enum):
                facts["choices"] = sorted(map(plain, kind))
            if parameter.param_type_name == "argument":
                place += 1
                entries[f"{name} argument-{place}"] = facts
            else:
                for flag in [*parameter.opts, *parameter.secondary_opts]:
                    entries[f"{name} {flag}"] = facts | {"takes_value": not parameter.is_flag}
    with redirect_stdout(io.StringIO()) as listing:
        root.main(["presets"], standalone_mode=False)
    for preset in re.findall(r"^\S+", listing.getvalue(), re.MULTILINE):
        entries[f"preset {preset}"] = {}
    return entries


# Results


def result_columns(fixtures):
    entries = {}
    for folder in sorted((fixtures / "sweeps").iterdir()):
        for table, history in [("results", False), ("history", True)]:
            columns = analysis.load_results(folder, history=history).columns
            entries[f"{table} of {folder.name}"] = {"columns": sorted(columns)}
    results = analysis.load_results(fixtures / "sweeps" / "own")
    for name in ("top_k", "compare", "effects", "pareto_front", "beta_ranges", "importances"):
        entries[name] = {"columns": sorted(getattr(analysis, name)(results).columns)}
    header = analysis.paper_table(results, "csv").splitlines()[0]
    entries["paper_table"] = {"columns": sorted(header.split(","))}
    (answer,) = analysis.verdict(results)
    entries["verdict.difference"] = {"columns": sorted(answer.difference)}
    entries["verdict.best.metrics"] = {"columns": sorted(answer.best.metrics)}
    return entries


SECTIONS = {
    "python": lambda fixtures: python_names(),
    "sweep file": sweep_file_keys,
    "command line": lambda fixtures: commands(),
    "results": result_columns,
}


# What the docs show


def shown_words(checkout):
    """The words in the examples, and in the code that the user docs quote."""
    pages = [checkout / "README.md", *checkout.glob("docs/*.md")]
    pages = [page for page in pages if page.name != "development.md"]
    files = [file for top in ("examples", "analysis") for file in (checkout / top).rglob("*")]
    pages += [file for file in files if file.suffix == ".md"]
    code = [file.read_text("utf-8") for file in files if file.suffix in (".py", ".ipynb", ".yaml")]
    for page in pages:
        code += re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


# The docs use these classes' members, on objects that users are given, and may not name the class.
GIVEN_TO_USERS = {"Choice", "Estimate", "ItemDifference", "Summary", "Verdict", "ExportedModel"}
GIVEN_TO_USERS |= {"Decision", "Frame", "Pairs", "Records", "Sentence", "Tagged", "Triples"}
GIVEN_TO_USERS |= {"DataSummary", "Enforced", "Formula", "Head", "Objective", "Predictions"}
GIVEN_TO_USERS |= {"Situation"}


def undocumented(surface, words):
    """The Python names with a part that is not shown. Keys, flags and columns are all protected."""
    shown = words | GIVEN_TO_USERS | {f"__{name}__" for name in OPERATORS}
    return sorted(name for name in surface["python"] if not shown.issuperset(name.split(".")))


def as_text(surface):
    """JSON with one entry to a line."""
    sections = []
    for section, entries in surface.items():
        lines = [f" {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries)]
        sections.append(json.dumps(section) + ": {\n" + ",\n".join(lines) + "\n}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    fixtures = Path(sys.argv[1]).absolute()
    surface = {name: describe(fixtures) for name, describe in SECTIONS.items()}
    with (fixtures / "surface.json").open("x") as file:
        file.write(as_text(surface))
    with (fixtures / "undocumented.txt").open("x") as file:
        print(*undocumented(surface, shown_words(Path(__file__).parents[2])), sep="\n", file=file)

"""A sweep file, checked and joined to its task, its data and its space, before any trial runs."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tune_constraints._corrected import recording_corrections
from tune_constraints._planning._names import check_names
from tune_constraints._planning._recipe import Recipe, new_task, task_class, task_options
from tune_constraints._planning._space import Space, SpaceReader
from tune_constraints._planning._untrained import MeasureUntrained
from tune_constraints._planning._user_code import UserCode, user_errors
from tune_constraints._records import Cell, Metrics, Params
from tune_constraints._seeding import GlobalGenerators, keeping_generators
from tune_constraints._spec import SpecFile, task_label
from tune_constraints._suggest import TASKS_WITH_WRITTEN_RULES, Suggestion, suggest_rules
from tune_constraints.constraints import Group, group_constraints
from tune_constraints.core import InputError, LoadContext
from tune_constraints.training import Data, DataSummary, Trainer, check_task, summarise_data

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    """What is known once the data has been read.

    Attributes:
        corrected: The corrections that changed the data, or what a model is given.
    """

    data: Data
    space: Space
    groups: Sequence[Group]
    corrected: Collection[str] = ()

    def typical(self, cell: Cell) -> Params:
        """The cell's configuration with the first of each list and the middle of each range."""
        return self.space.typical(cell)


class Plan:
    """Constructing it makes every check that needs no data, and `load` makes the rest.

    Nothing here disturbs the caller's global generators. Without `needs_rules`, a sweep file that
    states no rule yet is accepted, for `summarise` alone.
    """

    @keeping_generators()
    def __init__(self, file: SpecFile, needs_rules: bool = True) -> None:
        self.file = file
        self.name, self.label = file.name, task_label(file.spec.task["name"])
        self.code = UserCode.unpack(file.code, file.origins) if file.code else UserCode(file.base)
        with self.code.read_files.watching():
            self._build(file, needs_rules)
        # A task's module or constructor may seed the generators from which its `load` draws.
        self._generators = GlobalGenerators()
        self._context = LoadContext()

    def _build(self, file: SpecFile, needs_rules: bool) -> None:
        cls = task_class(file.spec.task["name"], self.code)
        options = cls.Options.parse(task_options(file.spec.task), "task", file.base)
        self._has_written_rules = file.spec.task["name"] in TASKS_WITH_WRITTEN_RULES
        self._lacks_rules = self._has_written_rules and not dict(options)["rules"]
        if self._lacks_rules and needs_rules:
            raise InputError(
                "task.rules: expected at least one rule, such as 'a -> b'. `check --suggest` "
                "proposes some from the training labels"
            )
        self.code.load_functions(options, "task")
        with user_errors(f"the task {self.label} could not be created"):
            self.task = new_task(cls, options, file.spec.objective)
        resolved: dict[str, Any] = {
            "task": {"name": file.spec.task["name"], **options.model_dump(mode="json")}
        }
        if file.spec.storage is not None and "://" not in file.spec.storage:
            resolved["storage"] = str((file.base / Path(file.spec.storage).expanduser()).resolve())
        self.spec = file.spec.model_copy(update=resolved)
        self._reader = SpaceReader(self.spec, self.task, self.code)
        self.recipe = Recipe(self.spec, self.code.files, self.code)

    @keeping_generators()
    def outline(self) -> Space | None:
        """The space, if the task can tell what is legal without reading its data."""
        with user_errors(f"the task {self.label} failed"), self.code.read_files.watching():
            outline = self.task.outline()
            if outline is None:
                return None
            constraints, output = outline
            return self._reader.legalise(group_constraints(constraints), output)

    @keeping_generators()
    def load(self, context: LoadContext) -> Loaded:
        """Read and encode the data, and try the model and the constraints on a few examples."""
        self._context = context
        with recording_corrections() as corrected, self.code.read_files.watching():
            data, groups = self._read(context)
        with user_errors(f"the task {self.label} failed"), self.code.read_files.watching():
            model = None
            if not self.task.too_large_to_probe:
                model = Trainer(self.task, data, device="cpu").model
            output = check_task(
                self.task,
                data,
                model,
                accumulate=self.spec.train.accumulate,
                longest=self._reader.needs_longest_output,
            )
            assert output is not None  # A constraint applies to the validation data.
            space = self._reader.legalise(groups, output)
            check_names(self.recipe, self.task, data, model, groups, space)
        for name in ("train", "unlabelled"):
            data.texts.pop(name, None)  # Only the checks read them, and every worker gets the data.
        if "unlabelled" not in data.splits and any(
            key.endswith(".unlabelled") for domains in space.domains.values() for key in domains
        ):
            logger.warning("space.group_weights names unlabelled data, but the task has none")
        return Loaded(data, space, groups, corrected)

    @keeping_generators()
    def summarise(self, suggest: bool = False) -> tuple[DataSummary, list[Suggestion]]:
        """Read the data without encoding it, count it, warn of what looks wrong, and find rules."""
        if suggest and not self._has_written_rules:
            raise InputError(
                f"--suggest proposes rules about labels for the tasks "
                f"{' and '.join(TASKS_WITH_WRITTEN_RULES)}. The task {self.label} cannot take such "
                "rules from a sweep file; run `check` without it"
            )
        data, _ = self._read(LoadContext(encodes=False))
        with user_errors(f"the task {self.label} failed"):
            summary = summarise_data(self.task, data)
        return summary, suggest_rules(self.task, data) if suggest else []

    def _read(self, context: LoadContext) -> tuple[Data, Sequence[Group]]:
        self.outline()
        self.code.require_notebook_variables()
        with user_errors(f"the task {self.label} failed"):
            self._generators.restore()
            torch.manual_seed(0)
            data = self.task.load(context)
            if not isinstance(data, Data):
                raise InputError(f"Task.load must return a Data, found {type(data).__name__}")
            if self._lacks_rules:
                return data, []
            groups = group_constraints(self.task.constraints(data.info))
            _require_measured_violation(data, groups)
        return data, groups

    def untrained_metrics(self, data: Data) -> Metrics | None:
        """A pretrained model's validation metrics before training, through `load`'s context."""
        if not self.task.pretrained:
            return None
        (metrics,) = self._context.map(MeasureUntrained(self.recipe, self.label), [data])
        logger.info(
            "Before any training: performance %.4f, violation %.4f",
            metrics["performance"],
            metrics["violation"],
        )
        return metrics


def _require_measured_violation(data: Data, groups: Sequence[Group]) -> None:
    splits = [split for name, split in data.splits.items() if name.endswith("validation")]
    if not any(split.has(group.name) for split in splits for group in groups):
        found = [name for split in splits for name in split.groups or ()]
        raise InputError(
            "no constraint applies to the validation data, so trials would have no violation to be "
            f"ranked by. Its `groups` are {found}; give it or `unlabelled_validation` one of "
            f"{[group.name for group in groups]}"
        )

"""The constrained trainer. It knows no task and no axis value."""

import math
from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from tune_constraints._devices import default_device
from tune_constraints._records import Metrics, Schema, TrialOutputs
from tune_constraints._seeding import keeping_generators, seed_globals, stream
from tune_constraints.algorithms import Algorithm
from tune_constraints.constraints import group_constraints
from tune_constraints.core import InputError, Settings, TrainOptions
from tune_constraints.training._batches import Batches
from tune_constraints.training._data import Data, as_tensors
from tune_constraints.training._evaluation import Diverged, Evaluated, decode, evaluated, measure
from tune_constraints.training._items import trial_outputs
from tune_constraints.training._lone_rows import refuse_lone_unlabelled, without_lone_rows
from tune_constraints.training._optimiser import AdamW
from tune_constraints.training._precision import Precision
from tune_constraints.training._step import SPLIT_OF, Steps, trained_names
from tune_constraints.training._task import Task


class Trainer:
    """Trains one model with one algorithm, an epoch at a time.

    Its randomness follows from `seed`, and it leaves the caller's global generators as they were.

    Args:
        algorithm: None for the unconstrained baseline.
        device: By default a GPU if there is one that works.

    Attributes:
        model: The task's model, on `device`.
        epoch: How many epochs it has trained for.
        task, data, algorithm, options, device: As given, or their defaults.
    """

    @keeping_generators()
    def __init__(
        self,
        task: Task,
        data: Data,
        algorithm: Algorithm | None = None,
        options: TrainOptions | None = None,
        *,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        self.task, self.data, self.algorithm = task, data, algorithm
        self.options = options or TrainOptions.parse({})
        self.device = torch.device(device or default_device())
        self.epoch = 0
        self._seed = seed
        seed_globals(seed, "model")
        self.model = task.model(data.info)
        if not isinstance(self.model, nn.Module):
            raise InputError(f"Task.model must return a torch module, found {self.model!r:.100}")
        task.initialise(self.model, as_tensors(data.shared))
        self.model.to(self.device)
        self._parameters: list[Tensor] = [p for p in self.model.parameters() if p.requires_grad]
        if not self._parameters:
            raise InputError("the model has no trainable parameters")
        self._groups = group_constraints(task.constraints(data.info))
        self._schema = Schema(group.name for group in self._groups)
        if algorithm:
            for part in algorithm.parts().values():
                if isinstance(own := getattr(part, "options", None), Settings):
                    self._schema.add_settings(own.model_fields_set)
        self._batches = {
            name: Batches(task, split, data.shared, self.device, name in SPLIT_OF.values())
            for name, split in data.splits.items()
        }
        self._trained = trained_names(algorithm, self._groups, self._batches)
        self._optimizer = AdamW(self._parameters, self.options.weight_decay)
        self._evaluated: dict[str, tuple[int, Evaluated]] = {}

    @keeping_generators()
    def train_epoch(self, after_step: Callable[[int, int], None] | None = None) -> dict[str, float]:
        """Train for one epoch, and return its mean losses and the algorithm's logs.

        Args:
            after_step: Called with the steps taken in this epoch, and their total. A GPU may
                still be working on the last of them.

        Raises:
            Diverged: If a loss or a weight is no longer finite.
            InputError: If a log has the name of another column of the results.
        """
        options, key = self.options, (self._seed, self.epoch)
        warming_up = self.epoch < options.warmup_epochs
        algorithm = None if warming_up else self.algorithm
        if options.warmup_lr is not None and self.epoch == options.warmup_epochs:
            self._optimizer.load_state_dict({})  # The second stage starts afresh.
        lr = options.lr
        if warming_up and options.warmup_lr is not None:
            lr = options.warmup_lr
        seed_globals(*key, "dropout")
        generator = stream(*key, "draws", device=self.device)
        order = torch.randperm(len(self._batches["train"]), generator=stream(*key, "order"))
        batches = without_lone_rows(
            order.split(options.batch_size),
            options.accumulate,
            self.task,
            self.model,
            self._batches["train"],
        )
        unlabelled = self._unlabelled_rows(len(batches)) if algorithm else None
        steps = Steps(
            self.task,
            self.model,
            self._parameters,
            self._batches,
            options,
            algorithm,
            self._groups,
            generator,
        )
        self.model.train()
        for index, rows in enumerate(batches):
            self._optimizer.zero_grad()
            steps.backward(rows, None if unlabelled is None else unlabelled[index])
            if options.clip_norm is not None:
                nn.utils.clip_grad_norm_(self._parameters, options.clip_norm, foreach=True)
            self._optimizer.step(lr)
            if after_step is not None:
                after_step(index + 1, len(batches))
        self.epoch += 1
        logs = steps.mean_losses()
        if algorithm:
            logs |= self._logs_of(algorithm)
        weights = float(nn.utils.get_total_norm(self._parameters).detach())
        for name, value in {**logs, "the norm of the weights": weights}.items():
            if not math.isfinite(value):
                raise Diverged(f"{name} is {value} in epoch {self.epoch}")
        return logs

    @keeping_generators()
    def evaluate(
        self, split: Literal["validation", "test"] = "validation", *, enforce: bool = False
    ) -> Metrics:
        """`performance`, `violation`, `collapsed`, `items`, rho, tau and the task's own metrics."""
        if split not in self._batches:
            raise InputError(f"the task has no {split} data")
        seed_globals(self._seed, self.epoch, "evaluation")
        size = self.options.eval_batch_size
        parts = [self._batches[k] for k in (split, f"unlabelled_{split}") if k in self._batches]
        with Precision(self.options.precision, self.task, self.model, self.device).evaluation():
            decoded = [decode(self.task, self.model, self._groups, p, size, enforce) for p in parts]
        metrics = measure(self.task, self.data.info, parts[0], decoded, self._schema)
        if not enforce:
            self._evaluated[split] = self.epoch, evaluated(parts, decoded, self.data.info, metrics)
        return metrics

    @keeping_generators()
    def item_outputs(self) -> TrialOutputs:
        """Each held-out item's output, for `errors`. It reuses this epoch's `evaluate`."""
        found = {}
        for split in ("validation", "test"):
            if split in self._batches:
                if split not in self._evaluated or self._evaluated[split][0] != self.epoch:
                    self.evaluate(split)
                found[split] = self._evaluated[split][1]
        return trial_outputs(self.task, self._groups, found)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of everything needed to continue bit for bit, flat and on the CPU."""
        state = {"epoch": torch.tensor(self.epoch)} | _under("model", self.model.state_dict())
        state |= _under("optimizer", self._optimizer.state_dict())
        if self.algorithm and self.epoch > self.options.warmup_epochs:
            state |= self.algorithm.state_dict()
        return {k: v.detach().to("cpu", copy=True).contiguous() for k, v in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from a `state_dict`, which may come from another kind of device."""
        self.epoch = int(state["epoch"])
        self._evaluated.clear()
        self.model.load_state_dict(_within("model", state))
        self._optimizer.load_state_dict(_within("optimizer", state))
        if self.algorithm and self.epoch > self.options.warmup_epochs:
            self.algorithm.load_state_dict(state, self.device)

    def _logs_of(self, algorithm: Algorithm) -> dict[str, float]:
        """`Algorithm.logs`, with each name checked against the other columns of the results."""
        logs: dict[str, float] = {}
        for axis, part in algorithm.parts().items():
            own = part.logs()
            self._schema.add_logs(axis, getattr(part, "name", type(part).__name__), own)
            logs |= {name: float(value) for name, value in own.items()}
        return logs

    def _unlabelled_rows(self, steps: int) -> Tensor | None:
        """[steps, batch] rows, from as many shuffled passes as that takes."""
        if not self._trained["unlabelled"]:
            return None
        total = len(self._batches["unlabelled"])
        size = min(total, self.options.unlabelled_batch_size or self.options.batch_size)
        generator = stream(self._seed, self.epoch, "unlabelled")
        passes = range(math.ceil(steps * size / total))
        order = torch.cat([torch.randperm(total, generator=generator) for _ in passes])
        refuse_lone_unlabelled(
            order[:size],
            self.options.accumulate,
            self.task,
            self.model,
            self._batches["unlabelled"],
        )
        return order[: steps * size].view(steps, size)


def _under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{key}": value for key, value in state.items()}


def _within(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}

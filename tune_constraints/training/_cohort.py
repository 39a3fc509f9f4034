"""Several trainers that train and are evaluated as few batched models."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from tune_constraints.constraints import CannotEnforce
from tune_constraints.core._records import Metrics
from tune_constraints.devices._graphs import engine_log
from tune_constraints.devices._seeding import keeping_generators
from tune_constraints.training._evaluation import Diverged
from tune_constraints.training._trainer import Trainer
from tune_constraints.training.engine._losses import loss_key
from tune_constraints.training.engine._models import CannotStack
from tune_constraints.training.engine._stack import AfterStep, Epoch, Stack, in_stack_order, layout
from tune_constraints.training.engine._stacking import (
    can_mix_streams,
    why_model_is_unstackable,
    why_unstackable,
)

Result = TypeVar("Result")


class Cohort:
    """Any trainers. Those whose models and batches have one shape take their steps as one model.

    They may differ in their loss, exploration and integration, in their optimiser's options, and
    in their seed and epoch. Each gets the batches, the dropout and the draws that it would alone,
    and keeps its own model and state. So between epochs it can be evaluated, saved or trained on by
    itself, and `trainers` can change. One that cannot be stacked is trained alone, and the logger
    `tune_constraints.engine` says why.

    Args:
        device: Where the steps run; by default on each trainer's own. Trainers on the CPU can share
            a GPU in this way, which spares it a copy of each. Some of them are moved there.
        catch: The errors of one trainer that are given as its result, and not raised.

    Attributes:
        trainers: As given.
    """

    def __init__(
        self,
        trainers: Sequence[Trainer],
        device: torch.device | str | None = None,
        catch: tuple[type[BaseException], ...] = (Diverged,),
    ) -> None:
        self.trainers = list(trainers)
        self._device, self._catch = device and torch.device(device), catch
        self._stacks: dict[tuple[Hashable, ...], Stack] = {}
        self._apart: dict[Hashable, set[str]] = defaultdict(set)
        self._looked_at: set[Hashable] = set()
        self._reasons: list[str] = []

    @keeping_generators()
    def train_epoch(self, after_step: AfterStep | None = None) -> list[dict[str, float] | Any]:
        """What `Trainer.train_epoch` gives for each trainer, or else its error in `catch`.

        `after_step` counts the steps of all the stacks.
        """
        found = {each: self._caught(each._begin_epoch) for each in self.trainers}
        ready = [trainer for trainer, error in found.items() if error is None]
        earlier, self._stacks = self._stacks, {}
        layouts = {layout(in_stack_order(part)) for part in self._parted(ready, training=True)}
        earlier = {key: earlier[key] for key in layouts & earlier.keys()}  # Free the rest first.
        ended = 0

        def train(trainers: list[Trainer], stacks_left: int) -> Sequence[Epoch]:
            nonlocal ended

            def heard(step: int, steps: int) -> None:
                try:
                    if after_step is not None:
                        after_step(ended * steps + step, (ended + stacks_left) * steps)
                except Exception as error:
                    raise _Stopped(error) from None

            stack = earlier.get(layout(trainers)) or Stack(trainers)
            epochs = stack.train_epoch(trainers, heard)
            self._stacks[stack.layout] = stack
            ended += 1
            return epochs

        try:
            found |= self._in_stacks(ready, train, Trainer._end_epoch, training=True)
        except _Stopped as stopped:
            raise stopped.args[0] from None
        return [found[trainer] for trainer in self.trainers]

    @keeping_generators()
    def evaluate(
        self, split: Literal["validation", "test"] = "validation", *, enforce: bool = False
    ) -> list[Metrics | Any]:
        """What `Trainer.evaluate` gives for each, or else its error in `catch`.

        A stack's models take each batch in one pass, and the rules judge all their outputs at once.
        """

        for trainer in self.trainers:
            trainer._require(split)
        found = self._in_stacks(
            self.trainers,
            lambda trainers, _: trainers[0]._decode(trainers, split, enforce),
            lambda trainer, decoded: trainer._measure(split, decoded, keep=not enforce),
            training=False,
        )
        return [found[trainer] for trainer in self.trainers]

    @property
    def _why_all_alone(self) -> str | None:
        """Why no two trainers shared a stack in the last epoch, if some could not."""
        return (
            None if any(len(key) > 1 for key in self._stacks) else next(iter(self._reasons), None)
        )

    @property
    def _mixes_streams(self) -> bool:
        """Whether nothing so far has kept trainers of different seeds or epochs apart."""
        return not any("stream" in apart for apart in self._apart.values())

    def _in_stacks(
        self,
        trainers: Sequence[Trainer],
        run: Callable[[list[Trainer], int], Sequence[Result]],
        end: Callable[[Trainer, Result], Any],
        training: bool,
    ) -> dict[Trainer, Any]:
        """What `end` makes of each trainer's result. A stack that fails is run again in parts."""
        found: dict[Trainer, Any] = {}
        waiting = self._parted(trainers, training)
        while waiting:
            stack = waiting.pop(0)
            # The first one's model runs for all, so it is moved to the device unless it is there.
            stack = in_stack_order(stack) if training else sorted(stack, key=_is_on_the_host)
            try:
                stack[0]._move_to(self._device or stack[0].device)
                results = run(stack, 1 + len(waiting))
            except (Exception, SystemExit) as error:
                if isinstance(error, torch.OutOfMemoryError) and len(self.trainers) > 1:
                    raise
                if len(stack) > 1 and not isinstance(error, CannotEnforce):
                    self._keep_apart(self._key(stack[0], training), *_how_to_part(error))
                    waiting[:0] = self._parted(stack, training)
                elif isinstance(error, self._catch):
                    found |= dict.fromkeys(stack, error)
                else:
                    raise
            else:
                for trainer, result in zip(stack, results, strict=True):
                    found[trainer] = self._caught(end, trainer, result)
        return found

    def _parted(self, trainers: Sequence[Trainer], training: bool) -> list[list[Trainer]]:
        if len(trainers) == 1:
            return [list(trainers)]
        stacks: dict[Hashable, list[Trainer]] = defaultdict(list)
        for trainer in trainers:
            key, algorithm = self._key(trainer, training), trainer._active_algorithm
            if key not in self._looked_at:
                self._look_at(key, trainer)
            apart = self._apart[key]
            if "trial" in apart or (training and self._is_alone(trainer)):
                stacks[trainer].append(trainer)
                continue
            may_mix = "stream" not in apart and (not training or trainer._has_built_in_algorithm)
            stream = None if may_mix else (trainer._seed, trainer.epoch)
            loss = algorithm and loss_key(algorithm) if "loss" in apart else None
            stacks[key, stream, loss].append(trainer)
        return list(stacks.values())

    def _key(self, trainer: Trainer, training: bool) -> Hashable:
        """Equal for trainers that may share a stack, unless `_apart` says otherwise."""
        key = trainer._shape_key, id(trainer.data), self._device or trainer.device
        if not training:
            return key
        return key, trainer._active_algorithm is None, *trainer._trained_now.values()

    def _look_at(self, key: Hashable, trainer: Trainer) -> None:
        self._looked_at.add(key)
        if reason := why_unstackable(trainer.task, None) or why_model_is_unstackable(trainer.model):
            self._keep_apart(key, "trial", reason)
        elif not can_mix_streams(trainer):
            self._keep_apart(key, "stream")

    def _is_alone(self, trainer: Trainer) -> bool:
        if trainer._has_built_in_algorithm:
            return False
        reason = why_unstackable(trainer.task, trainer._active_algorithm)
        self._say(reason)
        return reason is not None

    def _keep_apart(self, key: Hashable, by: str, reason: str = "") -> None:
        self._apart[key].add("trial" if by in self._apart[key] else by)
        self._say(reason)

    def _say(self, reason: str | None) -> None:
        if reason and reason not in self._reasons:
            self._reasons.append(reason)
            engine_log.info("Some trials train one at a time, because %s", reason)

    def _caught(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result | Any:
        try:
            return function(*args, **kwargs)
        except self._catch as error:
            return error


class _Stopped(BaseException):
    """Carries what `after_step` raised past the handling of the trainers' own errors."""


class _Enough(Exception):
    pass


def _is_on_the_host(trainer: Trainer) -> bool:
    return trainer.device.type == "cpu"


def _how_to_part(error: BaseException) -> tuple[str, str]:
    if isinstance(error, CannotStack):
        return error.by, str(error)
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
    return "trial", f"torch.func.vmap cannot run it ({cause})"


def why_alone(new_trainer: Callable[[], Trainer], most_bytes: float = math.inf) -> str | None:
    """Why a `Cohort` would train such trainers one at a time; None if it stacks them.

    It takes one step of two together.

    Args:
        new_trainer: Builds the same trainer each time.
        most_bytes: The largest step that is worth batching: its weights, and what it keeps for the
            backward pass.
    """
    cohort = Cohort([new_trainer(), new_trainer()])
    held = {p.data_ptr(): p.nbytes for each in cohort.trainers for p in each.model.parameters()}

    def count(saved: Tensor) -> Tensor:
        held.setdefault(saved.data_ptr(), saved.nbytes)
        return saved.detach()

    def stop(step: int, steps: int) -> None:
        raise _Enough

    for trainer in cohort.trainers:
        trainer.epoch = trainer.options.warmup_epochs
    with suppress(_Enough):
        cohort.train_epoch(stop)
    if cohort._reasons or most_bytes == math.inf:
        return next(iter(cohort._reasons), None)
    with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved), suppress(_Enough):
        cohort.trainers[0].train_epoch(stop)
    if sum(held.values()) > most_bytes:
        return f"a step of its model takes over {most_bytes / 2**20:.0f} MiB, and would gain little"
    return None

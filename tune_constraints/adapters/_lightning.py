"""The constrained step in Lightning's automatic optimisation.

`training_step` returns a stand-in tensor that has the supervised loss's value and no graph.
Lightning scales it and calls `backward` on it as usual. Just before that, the callback takes the
real backward passes.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.optim import LBFGS, Optimizer

from tune_constraints.adapters._method import Method
from tune_constraints.adapters._outputs import check_labels
from tune_constraints.adapters._stepper import (
    DataSource,
    Replicas,
    Saved,
    Stepper,
    Terms,
    restore,
    save,
    unsupported,
    warn_of_no_state,
)
from tune_constraints.constraints import Batch, Output
from tune_constraints.core import InputError

# By name, because `lightning.pytorch` and `pytorch_lightning` each have their own classes. Some of
# the refused ones are subclasses of the accepted ones.
_ACCEPTED = {"SingleDeviceStrategy", "DDPStrategy"}
_REFUSED = {"DeepSpeedStrategy", "XLAStrategy", "SingleDeviceXLAStrategy"}


class _PendingLoss(NamedTuple):
    """What `constrained_loss` leaves for the backward pass."""

    stand_in: Tensor
    supervised: Tensor
    sources: Sequence[Terms]


class ConstraintCallback(Callback):
    """Trains with constraints a module whose `training_step` returns `constrained_loss(...)`.

    It works with `lightning.pytorch` and with `pytorch_lightning`.

    Args:
        method: The algorithm and the constraints.

    Raises:
        InputError: From `fit`, under FSDP, DeepSpeed, manual optimisation, or anything else with
            which the step would be wrong.
    """

    def __init__(self, method: Method) -> None:
        if not isinstance(method, Method):
            raise InputError(
                f"method: expected a Method, as load_method gives, found {method!r:.80}"
            )
        self._method = method
        self._stepper: Stepper | None = None
        self._saved: Saved | None = None
        self._part: _PendingLoss | None = None
        self._step: tuple[int, int] | None = None
        self._contexts = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        kinds = {cls.__name__ for cls in type(trainer.strategy).__mro__}
        if kinds & _REFUSED or not kinds & _ACCEPTED:
            raise InputError(unsupported(type(trainer.strategy).__name__))
        if not pl_module.automatic_optimization:
            raise InputError(
                "ConstraintCallback needs automatic optimisation, and the module has "
                "automatic_optimization = False"
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(trainer.optimizers[0], LBFGS):
            raise InputError(
                "LBFGS takes a batch several times in a step, and each would move the algorithm's "
                "state. Choose another optimiser."
            )
        classifiers = [m for m in pl_module.modules() if _is_classifier(m)]
        if len(classifiers) == 1:  # Among several, the rules may read any.
            check_labels(classifiers[0], self._method.labels)
        assert trainer.strategy.model is not None
        self._replicas = Replicas(trainer.strategy.model, trainer.world_size)
        if self._stepper is None or self._saved is not None or trainer.global_step == 0:
            self._stepper = Stepper(self._method, torch.initial_seed(), pl_module.device)
        if self._saved is not None:
            restore(self._stepper.algorithm, self._saved, pl_module.device)
        self._saved = self._step = None

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        assert self._stepper is not None
        self._contexts.close()
        self._contexts.enter_context(self._replicas.without_reducer())
        accumulation_steps = trainer.accumulate_grad_batches
        first = batch_idx - batch_idx % accumulation_steps
        self._batches_in_step = int(min(accumulation_steps, trainer.num_training_batches - first))
        self._ends_step = batch_idx + 1 == first + self._batches_in_step or trainer.is_last_batch
        if self._step != (trainer.current_epoch, first):
            self._step = trainer.current_epoch, first
            groups = trainer.optimizers[0].param_groups
            self._stepper.begin(
                [parameter for group in groups for parameter in group["params"]],
                self._replicas,
                getattr(trainer.precision_plugin, "scaler", None),
                epoch=trainer.current_epoch,
                step=trainer.global_step,
            )

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        assert self._stepper is not None
        part, self._part = self._part, None
        if part is None or not _depends_only_on(loss, part.stand_in):
            raise InputError(
                "with a ConstraintCallback, training_step must return what constrained_loss "
                "returns. Add any other terms to the loss that you give it."
            )
        # Lightning has divided the stand-in by `accumulate_grad_batches`, and applied the scaler.
        (factor,) = torch.autograd.grad(loss, part.stand_in, retain_graph=True)
        scale = factor * trainer.accumulate_grad_batches
        self._stepper.accumulate(part.supervised, part.sources, scale)
        if self._ends_step:
            self._stepper.finish()

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        # The step's last batch was skipped. With a scaler, Lightning then skips the whole step.
        assert self._stepper is not None
        if self._stepper.unfinished and getattr(trainer.precision_plugin, "scaler", None) is None:
            self._stepper.finish()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert self._stepper is not None
        self._contexts.close()
        every = trainer.log_every_n_steps
        if self._ends_step and every and trainer.global_step % every == 0:
            pl_module.log_dict(self._stepper.logs(), on_step=True, on_epoch=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._stepper is not None
        self._stepper.warn_if_still_warming_up()

    def state_dict(self) -> dict[str, Any]:
        algorithm = (self._stepper or self._method).algorithm
        return dict(self._saved or save(algorithm))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._saved = cast(Saved, state_dict)  # The module is not on its device yet.

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Mapping[str, Any]
    ) -> None:
        if self.state_key not in checkpoint["callbacks"]:
            self._stepper = None
            warn_of_no_state()

    def _stand_in(
        self, loss: Tensor, outputs: Mapping[DataSource, tuple[Output | None, Batch | None]]
    ) -> Tensor:
        assert self._stepper is not None
        sources = [
            self._stepper.terms(output, batch, source, 1 / self._batches_in_step)
            for source, (output, batch) in outputs.items()
            if output is not None
        ]
        stand_in = loss.detach().to(torch.float32, copy=True).requires_grad_()
        self._part = _PendingLoss(stand_in, loss / self._batches_in_step, sources)
        return stand_in


def constrained_loss(
    module: LightningModule,
    loss: Tensor,
    output: Output | None,
    batch: Batch | None = None,
    *,
    unlabelled: Output | None = None,
    unlabelled_batch: Batch | None = None,
) -> Tensor:
    """What `training_step` returns in place of `loss`, alone or under the key "loss".

    It has the value of `loss`. Outside training, such as in a validation step, it is `loss`.

    Args:
        module: The module, whose trainer has a `ConstraintCallback`.
        loss: The supervised loss, a mean over the batch, with any other terms of your own.
        output: The model's output on the batch, such as `Factorised(logits, mask)`. None applies
            the constraints to unlabelled examples alone.
        batch: The inputs, for programs and degrees that read them.
        unlabelled: The model's output on a batch of unlabelled examples.
        unlabelled_batch: The inputs of that batch.
    """
    if not module.trainer.training:
        return loss
    callbacks = module.trainer.callbacks
    constraint_callbacks = [
        callback for callback in callbacks if isinstance(callback, ConstraintCallback)
    ]
    if len(constraint_callbacks) != 1:
        raise InputError(
            "constrained_loss needs one ConstraintCallback among the trainer's callbacks, found "
            f"{len(constraint_callbacks)}"
        )
    for given in (output, unlabelled):
        if given is not None and not isinstance(given, Output):
            raise InputError(
                "constrained_loss takes an Output, such as Factorised(logits), found "
                f"{type(given).__name__}"
            )
    outputs: dict[DataSource, tuple[Output | None, Batch | None]] = {
        "labelled": (output, batch),
        "unlabelled": (unlabelled, unlabelled_batch),
    }
    return constraint_callbacks[0]._stand_in(loss, outputs)


def _is_classifier(module: nn.Module) -> bool:
    """Whether it is a classifier of `transformers`, and not `peft`'s wrapper around one."""
    return "config" in vars(module) and type(module).__name__.endswith("Classification")


def _depends_only_on(value: Tensor, leaf: Tensor) -> bool:
    """Whether the graph of `value` is one chain that ends at `leaf`."""
    node = value.grad_fn
    while node is not None and node.next_functions:
        inputs = [function for function, _ in node.next_functions if function is not None]
        node = inputs[0] if len(inputs) == 1 else None
    return node is get_gradient_edge(leaf).node

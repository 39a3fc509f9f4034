"""Running code that is written for one model on the models of all a stack's trials.

Several models run under `torch.func.vmap`, as the first one with weights that have a hidden axis of
trials. So a task, a loss and an exploration need no change for it.

Trials of one seed at one epoch get the same batches and random numbers, and are called a *stream*.
Where a stack has several, each trial reads its own stream's row of every batch and random tensor.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tune_constraints.constraints import Batch
from tune_constraints.devices._seeding import GlobalGenerators
from tune_constraints.devices._tensors import gather_rows, is_stacked, scatter_rows
from tune_constraints.training.engine._layers import (
    SteppedLSTM,
    UniformDropout,
    dropouts,
    replacing_layers,
)

Result = TypeVar("Result")

_FUSED_DROPOUTS: dict[Any, Callable[..., Any]] = {
    functional.dropout: lambda x, p=0.5, training=True, inplace=False: p and training,
    torch.dropout: lambda x, p, train: p and train,
    functional.multi_head_attention_forward: lambda *given, training, **_: given[10] and training,
    functional.scaled_dot_product_attention: (
        lambda q, k, v, attn_mask=None, dropout_p=0.0, *_, **__: dropout_p
    ),
}
"""The functions that use CUDA's fused dropout, and whether a call of one drops anything."""


class CannotStack(Exception):
    """These trials need several stacks: one for each stream, each loss, or each trial."""

    def __init__(self, by: Literal["stream", "loss", "trial"], reason: str = "") -> None:
        super().__init__(reason)
        self.by = by


class Models:
    """Runs one trial's model directly. `StackedModels` has the same methods for several.

    Args:
        keep_fused_dropout: Keep torch's dropout, for a model that is never stacked.

    Attributes:
        each: Every trial's model.
        parameters: What a step trains.
        generators: With several streams, each one's stand-in for torch's global generator.
    """

    def __init__(self, models: Sequence[nn.Module], keep_fused_dropout: bool = False) -> None:
        self.each, self.first = models, models[0]
        self.parameters: list[Tensor] = [p for p in self.first.parameters() if p.requires_grad]
        self.generators: list[torch.Generator] = []
        self._replacements: dict[nn.Module, type[nn.Module]] = {}
        if not keep_fused_dropout:
            self._replacements = dict.fromkeys(dropouts(self.first), UniformDropout)

    def in_use(self) -> AbstractContextManager[None]:
        """The context of all calls of `run`."""
        return replacing_layers(self._replacements)

    def run(self, function: Callable[[Batch], Result], batch: Batch) -> Result:
        """What `function`, which uses the `first` model, gives for each trial."""
        return function(batch)

    def forward_pass(self) -> AbstractContextManager[object]:
        """The context, within `run`, of a call of the model."""
        return nullcontext()

    def drawing(self, generators: Sequence[torch.Generator]) -> AbstractContextManager[object]:
        """The context, within `run`, of draws from the first of each stream's `generators`."""
        return nullcontext()

    def select_stream(self, tensor: Tensor) -> Tensor:
        """Within `run`, the trial's part of a tensor that came with its batch."""
        return tensor

    def check(self) -> None:
        """Raise `CannotStack` if what has run so far may differ from each trial's run alone."""


class StackedModels(Models):
    """The results of `run` have a first axis of M trials, as `parameters` do.

    The trials' models keep their weights until `scatter`, so an epoch that fails harms none of
    them. Frozen weights and buffers are the first model's, which must be on the stack's device.

    Args:
        streams: Each trial's stream, numbered from 0. With several, batches are [streams, ...].
        training: If not, all the trials take one batch, and none may draw random numbers unless
            they are of one stream.
    """

    def __init__(
        self, models: Sequence[nn.Module], streams: Sequence[int], training: bool = True
    ) -> None:
        super().__init__(models)
        self._device, self._runner = self.parameters[0].device, _FunctionRunner(self.first)
        self._trial_weights: list[dict[str, Tensor]] = [
            {f"model.{name}": p for name, p in model.named_parameters() if p.requires_grad}
            for model in models
        ]
        self._weights: dict[str, Tensor] = {}
        self.gather()
        self.parameters = [stack.requires_grad_() for stack in self._weights.values()]
        self._dropouts = dropouts(self.first)
        rates = [[layer.p for layer in dropouts(model)] for model in models]
        self._rates = None
        if any(trial_rates != rates[0] for trial_rates in rates):
            self._rates = torch.tensor(rates).to(self._device)
        lstms = [layer for layer in self.first.modules() if type(layer) is nn.LSTM]
        self._replacements |= dict.fromkeys(lstms, SteppedLSTM)
        self._streams, self._has_streams = None, max(streams) > 0
        if self._has_streams and training:
            self._streams = torch.tensor(streams).unsqueeze(1).to(self._device)
            self.generators = [torch.Generator(self._device) for _ in range(max(streams) + 1)]
        self._stream: Tensor | None = None  # Within `run`, the trial's own.

    def gather(self) -> None:
        """Copy in the weights of each trial's model."""
        gather_rows(self._weights, self._trial_weights, self._device)

    def scatter(self, devices: Sequence[torch.device]) -> None:
        """Give each trial's model its weights back."""
        scatter_rows(self._weights, self._trial_weights, devices)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._globals = GlobalGenerators() if self._has_streams else None
        self._buffers = [
            (layer, name, buffer, buffer.clone())
            for layer in self.first.modules()
            for name, buffer in layer.named_buffers(recurse=False)
        ]
        self.first.zero_grad()
        try:
            with super().in_use(), warnings.catch_warnings():
                # Torch would run such an operation once for each trial, and slowly.
                warnings.filterwarnings("error", "There is a performance drop")
                yield
                self.check()
        except BaseException:
            for layer, name, buffer, before in self._buffers:
                setattr(layer, name, buffer.copy_(before))
            raise

    def check(self) -> None:
        if self._globals is not None and self._globals.have_moved():
            raise CannotStack("stream")
        for layer, name, buffer, before in self._buffers:
            if getattr(layer, name) is not buffer or not torch.equal(buffer, before):
                raise CannotStack("trial", "its model has buffers that change in training")
        if any(parameter.grad is not None for parameter in self.first.parameters()):
            raise CannotStack("trial", "its model reaches a weight other than through its module")

    def run(self, function: Callable[[Batch], Result], batch: Batch) -> Result:
        def one_trial(trial: dict[str, Any]) -> Result:
            self._stream = trial.get("stream")
            rates = [layer.p for layer in self._dropouts]
            try:
                for layer, rate in zip(self._dropouts, trial.get("rates", rates), strict=True):
                    layer.p = rate
                arguments = function, dict(self._stream_batch(batch))
                return torch.func.functional_call(self._runner, trial["weights"], arguments)
            finally:
                for layer, rate in zip(self._dropouts, rates, strict=True):
                    layer.p = rate

        return _vmap_over_trials(
            one_trial, weights=self._weights, rates=self._rates, stream=self._streams
        )

    def run_on(
        self,
        rows: Tensor,
        function: Callable[[Sequence[Tensor], Batch], Result],
        tensors: Sequence[Tensor],
        batch: Batch,
    ) -> Result:
        """Like `run`, for the trials `rows` and without their models. `tensors` are theirs."""

        def one_trial(trial: dict[str, Any]) -> Result:
            self._stream = trial.get("stream")
            return function(trial["tensors"], self._stream_batch(batch))

        streams = None if self._streams is None else self._streams.index_select(0, rows)
        return _vmap_over_trials(one_trial, tensors=tensors, stream=streams)

    def select_stream(self, tensor: Tensor) -> Tensor:
        return tensor if self._stream is None else tensor[self._stream].squeeze(0)

    def forward_pass(self) -> AbstractContextManager[object]:
        return _VmapOverrides(self, None, self.generators)

    def drawing(self, generators: Sequence[torch.Generator]) -> AbstractContextManager[object]:
        return _VmapOverrides(self, generators[0], generators) if self.generators else nullcontext()

    def _stream_batch(self, batch: Batch) -> Batch:
        return batch if self._stream is None else _StreamBatch(batch, self.select_stream)


def _vmap_over_trials(function: Callable[[dict[str, Any]], Result], **stacked: Any) -> Result:
    given = {name: value for name, value in stacked.items() if value is not None}
    return torch.func.vmap(function, randomness="same")(given)


class _VmapOverrides(TorchFunctionMode):
    """Changes the calls of torch that `vmap` would take slowly, or with the wrong random numbers.

    Args:
        generator: The one that stands for `generators`, of which each stream has one.
    """

    def __init__(
        self,
        models: StackedModels,
        generator: torch.Generator | None,
        generators: Sequence[torch.Generator],
    ) -> None:
        super().__init__()
        self._models, self._generator, self._generators = models, generator, generators

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear and not kwargs and is_stacked(args[1]) and args[1].dim() == 2:
            return _linear(*args)
        if func is torch.rand and self._generators and kwargs.get("generator") is self._generator:
            drawn = [
                func(*args, **kwargs | {"generator": generator}) for generator in self._generators
            ]
            return self._models.select_stream(torch.stack(drawn))
        if func in _FUSED_DROPOUTS and args[0].is_cuda and _FUSED_DROPOUTS[func](*args, **kwargs):
            reason = f"on a GPU, {func.__name__} drops other units in a stack than nn.Dropout does"
            raise CannotStack("trial", reason)
        return func(*args, **kwargs)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """With the weight on the left, its gradient needs no transposing copy.

    An input that the trials share then also meets all their weights in one wide product.
    """
    rows = inputs.reshape(-1, inputs.shape[-1])
    product = (weight @ rows.T).T.reshape(*inputs.shape[:-1], len(weight))
    return product if bias is None else product + bias.to(product.dtype)


class _StreamBatch(Mapping[str, Tensor]):
    """A trial's part of the streams' batches. A column is looked up when it is read."""

    def __init__(self, batch: Batch, select: Callable[[Tensor], Tensor]) -> None:
        self._batch, self._select = batch, select

    def __getitem__(self, name: str) -> Tensor:
        return self._select(self._batch[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch)

    def __len__(self) -> int:
        return len(self._batch)


class _FunctionRunner(nn.Module):
    """Lets `functional_call` run anything that uses the model, and not only its `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[[Batch], Result], batch: Batch) -> Result:
        return function(batch)

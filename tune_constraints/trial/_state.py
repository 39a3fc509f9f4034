"""All that a trial carries from one epoch to the next."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from tune_constraints.core import Objective
from tune_constraints.core._records import Metrics, selected_epoch
from tune_constraints.store._checkpoints import checksum
from tune_constraints.training import Trainer
from tune_constraints.trial._weights import Packed, Weights, unpack

_MODEL = "model."
_OPTIMISER = "optimizer."
_SELECTED = "selected."
_SELECTED_EPOCH = "selected_epoch"
_ORIGIN = "origin"
_WEIGHTS_FILE = "weights_file"


class TrialState:
    """A new trainer, with the metrics of its epochs and the weights of the selected one.

    Attributes:
        history: Each epoch's metrics. They have no `seconds`, so equal states are equal files.
    """

    def __init__(self, trainer: Trainer, objective: Objective) -> None:
        self.trainer, self._objective = trainer, objective
        self.weights = Weights(trainer.model)
        self.history: list[Metrics] = []
        self._selected_weights: dict[str, Tensor] = {}

    def selected_after(self, epoch: int) -> int:
        """The selected epoch among the first `epoch`."""
        return selected_epoch(self.history[:epoch], self.trainer.options, self._objective)

    def remember_if_best(self) -> None:
        """Copy the weights, if this epoch may still be the selected one at the end."""
        options, epoch = self.trainer.options, len(self.history)
        may_be_selected = options.select == "best" and epoch > options.warmup_epochs
        if may_be_selected and self.selected_after(epoch) == epoch:
            self._selected_weights.clear()
            for name, tensor in self.weights.changed().items():
                self._selected_weights[name] = tensor.to("cpu", copy=True)

    def go_back_to_selected(self, new_trainer: Callable[[], Trainer]) -> None:
        """Give the model the weights of an earlier epoch that is selected. It then trains no more.

        Args:
            new_trainer: Builds the trial afresh, for a tensor that first changed after that epoch.
        """
        selected = self._selected_weights
        if changed_later := self.weights.changed().keys() - selected.keys():
            initial = new_trainer().model.state_dict()
            selected |= {name: initial[name] for name in changed_later}
        self.trainer.model.load_state_dict(self.weights.completed(selected))
        self.trainer.epoch = self.selected_after(len(self.history))

    def packed(self, optimiser: bool = True, weights_file: Packed | None = None) -> Packed:
        """The checkpoint from which the trial goes on. Write it before the next step.

        Args:
            weights_file: A file that has the model's weights, to name by its checksum instead.
        """
        left_out = (_MODEL,) if optimiser else (_MODEL, _OPTIMISER)
        live = self.trainer.state_dict(copy=False)
        state = {key: value for key, value in live.items() if not key.startswith(left_out)}
        if weights_file is None:
            state |= _add_prefix(_MODEL, self.weights.changed())
        else:
            state[_WEIGHTS_FILE] = _as_tensor(weights_file.checksum)
        state[_ORIGIN] = self._origin()
        if (selected := self.selected_after(len(self.history))) != len(self.history):
            state |= _add_prefix(_SELECTED, self._selected_weights)
            state[_SELECTED_EPOCH] = torch.tensor(selected)
        return Packed(state, self.history)

    def load(self, content: bytes, weights_file: Callable[[], bytes | None] = lambda: None) -> bool:
        """Continue from a checkpoint, and say whether that was possible.

        It is not if the frozen weights that it left out have been built differently this time, or
        if another objective now selects an epoch whose weights were not kept. Nor is it if the
        `weights_file` that it names is missing or has changed.
        """
        state, history = unpack(content)
        selected = selected_epoch(history, self.trainer.options, self._objective)
        if int(state.get(_SELECTED_EPOCH, len(history))) != selected:
            return False
        if _ORIGIN in state and not torch.equal(state[_ORIGIN], self._origin()):
            return False
        if _WEIGHTS_FILE in state:
            weights = weights_file()
            if not weights or not torch.equal(state[_WEIGHTS_FILE], _as_tensor(checksum(weights))):
                return False
            state |= _add_prefix(_MODEL, unpack(weights)[0])
        model = self.weights.completed(_take_prefixed(_MODEL, state))
        self.trainer.load_state_dict(state | _add_prefix(_MODEL, model))
        self.history, self._selected_weights = history, _take_prefixed(_SELECTED, state)
        self.remember_if_best()
        return True

    def _origin(self) -> Tensor:
        return torch.tensor(int(self.weights.origin, 16))


def _as_tensor(text: str) -> Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def _add_prefix(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + key: value for key, value in state.items()}


def _take_prefixed(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}

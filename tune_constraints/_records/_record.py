"""The record of one trial."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, cast

from tune_constraints._records._cell import Cell
from tune_constraints._records._values import Metrics, Params

Status = Literal["completed", "pruned", "diverged", "failed", "unfinished"]
Stage = Literal["search", "confirm"]


class Report(TypedDict, total=False):
    """News of a trial: an epoch's metrics, its final status, or both.

    `metrics` and `checksums` come with `epoch`, which counts from 1. The other keys set the
    `TrialRecord` field of the same name, except for three. `selected_epoch` comes with an `epoch`
    after which an earlier one stands for the trial. `enforced` comes when such a trial completes,
    and joins that earlier epoch's metrics. `outputs` are a completed trial's outputs on each item,
    which the ledger keeps in a file of their own. `cohort`, the number of trials that shared the
    epoch's steps, is only kept there.
    """

    epoch: int
    metrics: Metrics
    checksums: dict[str, str]
    bundles: dict[str, str]
    selected_epoch: int
    enforced: Metrics
    status: Status
    test: Metrics
    outputs: str
    collapse_reason: str
    error: str
    traceback: str
    node: str
    device: str
    cohort: int


def digest(value: Any) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@dataclass
class TrialRecord:
    """All that a sweep knows of one trial.

    Attributes:
        trial: Its id, such as `t0007`.
        params: The options that apply to it, under flat dotted keys.
        config: A name for `params`, shared by every seed of the configuration.
        history: The validation metrics and training logs of each epoch, from the first. Each has
            `performance`, `violation`, `collapsed`, `items` and its own `seconds`.
        test: The test metrics of the selected epoch, once the trial has completed.
        collapse_reason: If it completed and collapsed, the labels that show it.
        node: The Ray node that last reported on it.
        device: What it last trained on there, such as `cpu` or `cuda:3 (NVIDIA A10G)`.
        setup: The set-up that this record belongs to. A trial that was trained for longer, or
            measured again, has a record in each.
        left_behind: Whether it did not go on when its set-up's epochs were raised, as the space had
            lost its values. It then counts as pruned in the search, and has no row in the results.
        provenance: Which of the sweep's provenances it ran under; see `Manifest.provenance_of`.
        checksums: Those of the checkpoints that it wrote, by name. None if it has reported no
            epoch, or ran in a release that recorded none.
        bundles: For each of those that a cohort wrote together with others, the file that has it.
        selections: For each epoch after which an earlier one stood for the trial, that one.
        rescored: Whether a metric was mended after it ended. If it completed, its selected epoch
            was measured again. All its other epochs have their old figures.
    """

    trial: str
    config: str
    params: Params
    seed: int
    stage: Stage = "search"
    status: Status = "unfinished"
    history: list[Metrics] = field(default_factory=list)
    test: Metrics = field(default_factory=dict)
    collapse_reason: str | None = None
    error: str | None = None
    traceback: str | None = None
    node: str | None = None
    device: str | None = None
    provenance: int = 0
    checksums: dict[str, str] | None = field(default=None, compare=False, repr=False)
    selections: dict[int, int] = field(default_factory=dict)
    rescored: bool = False
    setup: int = 1
    left_behind: bool = False
    bundles: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def cell(self) -> Cell:
        return Cell.of(self.params)

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def selected_epoch(self) -> int:
        """The epoch whose weights and figures stand for the trial; 0 before the first."""
        return self.selections.get(self.epochs, self.epochs)

    @property
    def validation(self) -> Metrics:
        """The metrics of the selected epoch, by which the trial is judged."""
        return self.validation_after(self.epochs)

    def validation_after(self, epoch: int) -> Metrics:
        """The metrics that stood for the trial when it had trained for so many epochs."""
        return self.history[self.selections.get(epoch, epoch) - 1]

    @property
    def finished(self) -> bool:
        return self.status != "unfinished"

    @property
    def is_outdated(self) -> bool:
        """Whether it was pruned on figures of a metric that has since been mended."""
        return self.rescored and self.status == "pruned"

    def newest(self, ending: str) -> str | None:
        """The name of the last file that it wrote whose name ends so."""
        return next(
            (name for name in reversed(self.checksums or {}) if name.endswith(ending)), None
        )

    def file_of(self, name: str) -> str:
        """The file that holds its checkpoint or its outputs of that name."""
        return self.bundles.get(name, name)

    def warmup_epochs(self, default: int) -> int:
        """The trial's own `warmup_epochs` if the space gave it one, or else `default`."""
        return cast(int, self.params.get("warmup_epochs", default))

"""What is measured only once, on a trial's selected weights."""

from contextlib import suppress
from typing import Literal

from tune_constraints._records import Metrics
from tune_constraints.constraints import CannotEnforce
from tune_constraints.training import Trainer


def final_figures(trainer: Trainer) -> tuple[Metrics, Metrics]:
    """The enforced figures on validation data, and all the figures on test data.

    Enforced figures are left out where the rules cannot be enforced.
    """
    measured: dict[Literal["validation", "test"], Metrics] = {"validation": {}}
    if "test" in trainer.data.splits:
        measured["test"] = trainer.evaluate("test")
    with suppress(CannotEnforce):
        for split, metrics in measured.items():
            enforced = trainer.evaluate(split, enforce=True)
            metrics |= {f"enforced_{k}": enforced[k] for k in ("performance", "violation")}
    return measured["validation"], measured.get("test", {})

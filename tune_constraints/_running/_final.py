"""What is measured only once, on a trial's selected weights."""

import logging
from contextlib import suppress
from typing import Literal

from tune_constraints._records import Metrics
from tune_constraints._store import as_report
from tune_constraints.constraints import CannotEnforce
from tune_constraints.training import Trainer

logger = logging.getLogger(__name__)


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
            names = filter(None, ("performance", "violation", trainer.task.objective_metric))
            metrics |= {f"enforced_{name}": enforced[name] for name in names}
    return measured["validation"], measured.get("test", {})


def reported_outputs(trainer: Trainer) -> str:
    """Each item's output, for a trial's last report; empty if that cannot be had.

    A fault in the hooks that show outputs is not worth a trained model. `errors` meets it again
    when it computes them from the weights, and reports it.
    """
    try:
        return as_report(trainer.item_outputs())
    except Exception:
        logger.warning("The trial's outputs on each item could not be kept", exc_info=True)
        return ""

"""Which of a task's metrics is the performance, and how it maps to [0, 1]."""

import math
from collections.abc import Mapping
from typing import Any

from tune_constraints._records import Metrics
from tune_constraints._wording import unknown
from tune_constraints.core import InputError
from tune_constraints.training._predictions import Predictions
from tune_constraints.training._task import Task

OWN_PERFORMANCE = "task_performance"
"""The column of `Task.performance` when another metric has taken its place."""

_ROUNDING = 1e-6
"""How far past its best a metric that was computed in single precision may land."""


def task_metrics(task: Task, predictions: Predictions) -> tuple[float | None, Metrics]:
    """The performance, which is None if it is not finite, and the task's other metrics."""
    own = _number(task.performance(predictions), "performance")
    if own is not None and not 0 <= own <= 1:
        raise InputError(
            f"Task.performance must be in [0, 1], found {own}. Return a metric with another range "
            "from `extra_metrics`, declare it in `metric_scales`, and name it in objective.metric."
        )
    if own is None and task.objective_metric is None:
        return None, {}
    extra = {
        name: None if value is None else _number(value, name)
        for name, value in task.extra_metrics(predictions).items()
    }
    if task.objective_metric is None:
        return own, extra
    return _chosen(task, task.objective_metric, extra), {OWN_PERFORMANCE: own} | extra


def _chosen(task: Task, name: str, metrics: Mapping[str, float | None]) -> float | None:
    if name not in metrics:
        accepted = dict.fromkeys(["performance", *metrics, *task.metric_scales])
        if name in accepted:
            raise InputError(
                f"objective.metric: {name!r} is in `metric_scales`, but `extra_metrics` gave only "
                f"{list(metrics)}"
            )
        raise InputError(f"objective.metric: {unknown('metric', name, accepted)}")
    value = metrics[name]
    return None if value is None else _scaled(task, name, value)


def _scaled(task: Task, name: str, value: float) -> float:
    scale = task.metric_scales.get(name)
    if scale is None:
        mapped: float | None = value
    elif callable(scale):
        mapped = _number(scale(value), f"{name}, on its scale,")
    else:
        worst, best = _ends(name, scale)
        # An early epoch may do worse than any model worth ranking.
        mapped = max(0.0, (value - worst) / (best - worst))
    if mapped is not None and 0 <= mapped <= 1 + _ROUNDING:
        return min(mapped, 1.0)
    if scale is None:
        raise InputError(
            f"objective.metric: {name} is {value}, and H-beta needs a figure in [0, 1]. Declare "
            f"its scale in the task: metric_scales = {{{name!r}: (WORST, BEST)}}, or a function "
            "to [0, 1] in place of the pair."
        )
    raise InputError(
        f"objective.metric: {name} is {value}, which metric_scales[{name!r}] maps to {mapped}; it "
        "must map every value to [0, 1]"
    )


def _ends(name: str, scale: Any) -> tuple[float, float]:
    try:
        worst, best = map(float, scale)
    except (TypeError, ValueError):
        worst = best = math.nan
    if not math.isfinite(best - worst) or worst == best:
        raise InputError(
            f"metric_scales[{name!r}] must be two different finite numbers (worst, best), or a "
            f"function to [0, 1], found {scale!r:.100}"
        )
    return worst, best


def _number(value: Any, name: str) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the metric {name!r} must be one number, found {value!r:.100}") from None
    return number if math.isfinite(number) else None

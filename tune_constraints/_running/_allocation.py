"""From timed steps to the size of a sweep's cohorts, and to how many workers share a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tune_constraints._devices import Survey
from tune_constraints._planning import Workload
from tune_constraints._running._timing import Timing

MOST_TO_A_GPU = 8
"""Processes take turns on a GPU: a few fill the gaps in one another's work, and more only wait."""

_LEAST_GAIN = 1.1
"""How much faster a larger cohort, or another process on a GPU, must be to be chosen."""

_LEAST_GAIN_IN_A_SEARCH = 3
"""The same for a search that learns from its trials, on a CPU. Replayed on the reference tables,
cohorts of 8 took up to four times as many epochs as single trials to reach the best cell."""

_USABLE_MEMORY = 0.6
"""Of a worker's share of its GPU. The rest is for its CUDA context, and for costlier cells."""


@dataclass(frozen=True)
class CohortSizes:
    """The cohorts that a sweep forms.

    Attributes:
        smallest: Fewer trials than so many are faster alone.
        in_search: Whether the search forms any, and not only the confirm stage.
        mixes_streams: Whether a cohort may have several seeds, and take in trials as others end.
        why_alone: Why the model that was timed cannot be stacked, if so.
    """

    largest: int = 1
    smallest: int = 2
    in_search: bool = False
    mixes_streams: bool = False
    why_alone: str | None = None


class Allocation(NamedTuple):
    """The sweeps' cohorts, the workers on each GPU (0 for none), and the time if none is pruned."""

    cohorts: list[CohortSizes]
    per_gpu: int
    seconds: float


class Workers(NamedTuple):
    """So many workers, of which `per_gpu` share each GPU and have `gpu_bytes` of it apiece."""

    total: int
    per_gpu: int = 0
    gpu_bytes: float = math.inf


def allocate(sweeps: Sequence[tuple[Workload, Timing]], options: Sequence[Workers]) -> Allocation:
    """The fastest of the `options`. A later one must be clearly faster than those before it."""
    best: Allocation | None = None
    for workers in options:
        cohorts, seconds = zip(*(_plan(*sweep, workers) for sweep in sweeps), strict=True)
        if best is None or _LEAST_GAIN * sum(seconds) < best.seconds:
            best = Allocation(list(cohorts), workers.per_gpu, sum(seconds))
    assert best is not None
    return best


def gpu_options(
    nodes: Sequence[tuple[Survey, int]], trial_bytes: float, most_workers: float
) -> list[Workers]:
    """One worker on each GPU, two, four and so on, while the CPUs and the memory allow.

    Args:
        nodes: Each node's GPUs, and how many workers its CPUs allow.
        trial_bytes: The memory that a worker needs for one trial.
        most_workers: The most that the sweep can use. Ray fills one GPU before the next.
    """
    nodes = [(survey, by_cpu) for survey, by_cpu in nodes if survey.usable]
    gpus = [gpu for survey, _ in nodes for gpu in survey.usable]
    memory = min(gpu.memory for gpu in gpus)
    # The idle workers that occupy a broken GPU take CPUs too.
    by_cpus = min(by_cpu // len(survey.gpus) for survey, by_cpu in nodes)
    most = min(
        by_cpus, int(memory / trial_bytes), math.ceil(min(most_workers / len(gpus), MOST_TO_A_GPU))
    )
    if any(survey.exclusive for survey, _ in nodes):
        most = 1
    shares = sorted({1, *(min(2**power, max(1, most)) for power in range(4))})
    on_gpus = [sum(min(by_cpu, n * len(survey.usable)) for survey, by_cpu in nodes) for n in shares]
    return [
        Workers(int(min(count, most_workers)), share, memory / share)
        for share, count in zip(shares, on_gpus, strict=True)
    ]


def _plan(work: Workload, timing: Timing, workers: Workers) -> tuple[CohortSizes, float]:
    def seconds_each(size: int) -> float:
        """Of a trial's epoch, on one worker."""
        cost = timing.cost(size)
        return max(cost.seconds, workers.per_gpu * cost.gpu_seconds) / size

    def fastest(at_once: int, least_gain: float) -> int:
        most, best = math.ceil(at_once / workers.total), 1
        if timing.why_alone:
            return 1
        if work.cohort != "auto":
            return min(work.cohort, most)
        for size in sorted({min(size, most) for size in timing.costs}):
            fits = timing.cost(size).gpu_bytes <= _USABLE_MEMORY * workers.gpu_bytes
            if fits and _LEAST_GAIN * seconds_each(size) < seconds_each(best):
                best = size
        return best if least_gain * seconds_each(best) <= seconds_each(1) else 1

    on_gpu = workers.per_gpu > 0
    gain = _LEAST_GAIN_IN_A_SEARCH if work.learns and not on_gpu else 1
    in_search = fastest(work.searched_at_once, gain) if work.may_form(on_gpu, "search") else 1
    in_confirm = fastest(work.to_confirm, 1) if work.may_form(on_gpu, "confirm") else 1
    stages = (
        (work.to_search, work.searched_at_once, in_search),
        (work.to_confirm, math.inf, in_confirm),
    )
    seconds = 0.0
    for trials, at_once, size in stages:
        at_once = size * workers.total if size == 1 else min(at_once, size * workers.total)
        seconds += math.ceil(trials / at_once) * work.epochs * size * seconds_each(size)
    largest = max(in_search, in_confirm)
    if work.cohort != "auto":  # One shape of model was timed, and the others may still stack.
        return CohortSizes(work.cohort, 2, True, timing.mixes_streams), seconds
    faster = (size for size in range(2, largest) if seconds_each(size) < seconds_each(1))
    smallest = next(faster, largest)
    sizes = CohortSizes(largest, smallest, in_search > 1, timing.mixes_streams, timing.why_alone)
    return sizes, seconds

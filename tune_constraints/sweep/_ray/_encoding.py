"""Encoding on all the GPUs of a machine or a cluster, so that the driver holds none."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
import torch

from tune_constraints.core import InputError, SweepError
from tune_constraints.core._spec import Resources
from tune_constraints.devices._gpus import GpuJob, check_gpu, gpus_are_logical
from tune_constraints.sweep._ray._cluster import live_nodes
from tune_constraints.sweep._ray._gpus import GpuWatch, gpu_count
from tune_constraints.sweep._ray._runtime import Runtime

logger = logging.getLogger(__name__)

_ANNOUNCE_SECONDS = 60


@contextmanager
def map_on_this_machine() -> Iterator["ClusterMap"]:
    """A `LoadContext.map` that uses all of this machine's GPUs, through a Ray of its own."""
    with Runtime("local") as runtime:
        yield ClusterMap(runtime, GpuWatch(Resources.parse({}, "resources")))


class ClusterMap:
    """A `LoadContext.map`. It starts or joins Ray only if there is something to encode."""

    def __init__(self, runtime: Runtime, gpus: GpuWatch) -> None:
        self._runtime, self._gpus = runtime, gpus

    def __call__(self, job: Callable[[Any], Any], shards: Sequence[Any]) -> Iterator[Any]:
        return on_gpus(job, shards) if self._sends_away(job) else map(job, shards)

    def _sends_away(self, job: Callable[[Any], Any]) -> bool:
        has_gpu = torch.cuda.is_available()
        if has_gpu and not isinstance(job, GpuJob):
            return False  # A user's function has a GPU here, and may not pickle.
        if self._runtime.is_embedded and not has_gpu:
            return False
        self._runtime.connect()
        if has_gpu:
            return self._gpus.usable_gpus() > 0
        return self._gpus.wait_for_room().gpus > 0


def on_gpus(job: Callable[[Any], Any], shards: Sequence[Any]) -> Iterator[Any]:
    """Results in order. Each GPU's actor receives the model once, and is restarted if it dies.

    An actor gets shards only once it has started and tried its GPU, so one that is busy or broken
    holds nothing up.
    """
    gpus = max(1, sum(map(gpu_count, live_nodes())))
    count = min(len(shards), gpus)
    if len(shards) > 1:
        logger.info("Encoding %d shards on up to %d GPUs", len(shards), count)
    actor = ray.remote(num_cpus=0, num_gpus=1, max_restarts=3, max_task_retries=3)(_Encoder)
    stored = [ray.put(job)]  # In a list, or Ray would unpack it for every shard.
    actors = [actor.remote() for _ in range(count)]
    calls: dict[Any, tuple[Any, int | None]] = {a.problem.remote(): (a, None) for a in actors}
    waiting, results = deque(enumerate(shards)), {}
    try:
        for wanted in range(len(shards)):
            while wanted not in results:
                ready, _ = ray.wait(list(calls), timeout=_ANNOUNCE_SECONDS)
                if not ready:
                    if len(waiting) == len(shards):
                        logger.info("Waiting for a free GPU to encode on")
                    continue
                (call,) = ready
                free, index = calls.pop(call)
                answer = ray.get(call)
                if index is not None:
                    results[index] = answer
                elif answer is not None:
                    # That actor keeps its broken GPU, so a new one gets another.
                    if len(actors) < gpus:
                        actors.append(actor.remote())
                        calls[actors[-1].problem.remote()] = actors[-1], None
                    if not calls:
                        raise SweepError(f"no GPU can be used for encoding: {answer}")
                    continue
                if waiting:
                    index, shard = waiting.popleft()
                    calls[free.run.remote(stored, shard)] = free, index
            yield results.pop(wanted)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise cause from None
        raise SweepError(f"encoding on the cluster failed: {error}") from error
    finally:
        for started in actors:
            ray.kill(started)


class _Encoder:
    """The job comes with a shard, since Ray warns of one given to an actor that may restart."""

    def __init__(self) -> None:
        self._job: Callable[[Any], Any] | None = None

    def problem(self) -> str | None:
        return None if gpus_are_logical() else check_gpu(0).problem

    def run(self, stored: list[ray.ObjectRef], shard: Any) -> Any:
        if self._job is None:
            self._job = ray.get(stored[0])
        return self._job(shard)

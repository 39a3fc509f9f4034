"""Encoding on the cluster's GPUs, for a driver that has none."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
import torch

from tune_constraints._ray._cluster import live_nodes, wait_for_room
from tune_constraints._ray._runtime import Runtime
from tune_constraints._spec import Resources
from tune_constraints.core import SweepError

logger = logging.getLogger(__name__)


class ClusterMap:
    """A `LoadContext.map`. It joins the cluster only if there is something to encode."""

    def __init__(self, runtime: Runtime, resources: Resources) -> None:
        self._runtime, self._resources = runtime, resources

    def __call__(self, job: Callable[[Any], Any], shards: Sequence[Any]) -> Iterator[Any]:
        if self._runtime.is_embedded or torch.cuda.is_available():
            return map(job, shards)
        self._runtime.connect()
        if not wait_for_room(self._resources).gpus:
            return map(job, shards)
        return _on_gpus(job, shards)


def _on_gpus(job: Callable[[Any], Any], shards: Sequence[Any]) -> Iterator[Any]:
    """Results in order. Each GPU's actor receives the model once, and is restarted if it dies.

    An actor gets shards only once it has started, so a GPU that is busy holds nothing up.
    """
    gpus = int(sum(node["Resources"].get("GPU", 0) for node in live_nodes()))
    count = min(len(shards), max(1, gpus))
    logger.info("Encoding %d shards on up to %d of the cluster's GPUs", len(shards), count)
    actor = ray.remote(num_cpus=0, num_gpus=1, max_restarts=3, max_task_retries=3)(_Encoder)
    stored = ray.put(job)
    actors = [actor.remote(stored) for _ in range(count)]
    calls: dict[Any, tuple[Any, int | None]] = {a.ready.remote(): (a, None) for a in actors}
    waiting, results = deque(enumerate(shards)), {}
    try:
        for wanted in range(len(shards)):
            while wanted not in results:
                (call,), _ = ray.wait(list(calls))
                free, index = calls.pop(call)
                results[index] = ray.get(call)
                if waiting:
                    index, shard = waiting.popleft()
                    calls[free.run.remote(shard)] = free, index
            yield results.pop(wanted)
    except ray.exceptions.RayError as error:
        raise SweepError(f"encoding on the cluster failed: {error}") from error
    finally:
        for started in actors:
            ray.kill(started)


class _Encoder:
    def __init__(self, job: Callable[[Any], Any]) -> None:
        self._job = job

    def ready(self) -> None:
        pass

    def run(self, shard: Any) -> Any:
        return self._job(shard)

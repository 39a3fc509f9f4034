"""What the cluster can give: each trial's resources, and how many trials fit."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import ray

from tune_constraints._ray._autoscaler import Launches, Requests, may_have_autoscaler
from tune_constraints._spec import Resources
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)

Offer = Mapping[str, float]
"""The resources of one node, by Ray's names for them."""

_ANNOUNCE_SECONDS = 30

_ANSWER_SECONDS = 20
"""An autoscaler looks every 5 s. One that has launched nothing after so long has no such node."""


@dataclass(frozen=True)
class Demand:
    """The CPUs and GPUs of one trial."""

    cpus: int
    gpus: float

    @classmethod
    def resolve(cls, resources: Resources) -> "Demand":
        """By default a trial has a GPU if the cluster has any."""
        if resources.gpus is not None:
            return cls(resources.cpus, resources.gpus)
        has_gpus = any(offer.get("GPU") for offer in _offers())
        return cls(resources.cpus, 1.0 if has_gpus else 0.0)

    @property
    def per_gpu(self) -> int:
        """How many trials share one GPU."""
        return math.floor(1 / self.gpus + 1e-9) if self.gpus else 0

    def slots(self, offers: Iterable[Offer]) -> int:
        """How many trials fit at once. A trial never spans two nodes or two GPUs."""
        total = 0
        for offer in offers:
            by_cpu = int(offer.get("CPU", 0) // self.cpus)
            by_gpu = int(offer.get("GPU", 0)) * self.per_gpu
            total += min(by_cpu, by_gpu) if self.gpus else by_cpu
        return total

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        return f"{self.cpus} CPU and {self.gpus:g} GPU"


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _offers() -> list[Offer]:
    return [node["Resources"] for node in live_nodes()]


def wait_for_room(resources: Resources) -> Demand:
    """Return once some node can hold a trial, and refuse if none is coming.

    By default a trial has a GPU if the cluster has any, or an autoscaler adds one when asked.
    """
    autoscaler = may_have_autoscaler()
    if autoscaler and resources.gpus is None and not Demand.resolve(resources).gpus:
        _await_node(Demand(resources.cpus, 1.0), 0, Launches())
    while not (demand := Demand.resolve(resources)).slots(_offers()):
        launches = Launches() if autoscaler else None
        if not _await_node(demand, resources.wait_for_nodes, launches):
            sizes = {f"{o.get('CPU', 0):g} CPU and {o.get('GPU', 0):g} GPU" for o in _offers()}
            asked = f" No autoscaler added one when asked{_because(launches)}." if launches else ""
            raise InputError(
                f"resources: a trial needs {demand} on one node, and the nodes have "
                f"{'; '.join(sorted(sizes))}.{asked} Ask for less, or set "
                "resources.wait_for_nodes if larger nodes are on their way."
            )
    return demand


def _await_node(demand: Demand, seconds: float, launches: Launches | None) -> bool:
    """Whether a node for `demand` comes within `seconds`, or while an autoscaler is at work."""
    started, announced = time.monotonic(), -math.inf
    deadline = started + max(seconds, _ANSWER_SECONDS if launches else 0)
    with Requests(demand.bundle()) as requests:
        while not demand.slots(_offers()):
            now = time.monotonic()
            if launches and launches.under_way():
                deadline = max(deadline, now + _ANSWER_SECONDS)
            if now >= deadline:
                return False
            requests.keep(1)
            if now - announced >= _ANNOUNCE_SECONDS:
                announced = now
                whom = "the autoscaler to add a node" if launches else "a node"
                waited, why = now - started, _because(launches)
                logger.info("Waiting for %s with %s (%.0f s so far)%s", whom, demand, waited, why)
            time.sleep(0.5)
    return True


def _because(launches: Launches | None) -> str:
    return f"; a launch failed: {launches.failure}" if launches and launches.failure else ""

"""What the cluster can give: each trial's resources, and how many trials fit."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import ray

from tune_constraints._ray._internals import autoscaler_offers
from tune_constraints._spec import Resources
from tune_constraints.core import InputError

logger = logging.getLogger(__name__)

Offer = Mapping[str, float]
"""The resources of one node, by Ray's names for them."""

_ANNOUNCE_SECONDS = 30


@dataclass(frozen=True)
class Demand:
    """The CPUs and GPUs of one trial."""

    cpus: int
    gpus: float

    @classmethod
    def resolve(cls, resources: Resources) -> "Demand":
        """By default a trial has a GPU if the cluster has any, or can grow to have any."""
        if resources.gpus is not None:
            return cls(resources.cpus, resources.gpus)
        offers = [node["Resources"] for node in live_nodes()] + autoscaler_offers()
        has_gpus = any(offer.get("GPU") for offer in offers)
        return cls(resources.cpus, 1.0 if has_gpus else 0.0)

    def slots(self, offers: Iterable[Offer]) -> int:
        """How many trials fit at once. A trial never spans two nodes or two GPUs."""
        per_gpu = math.floor(1 / self.gpus + 1e-9) if self.gpus else 0
        total = 0
        for offer in offers:
            by_cpu = int(offer.get("CPU", 0) // self.cpus)
            total += min(by_cpu, int(offer.get("GPU", 0)) * per_gpu) if self.gpus else by_cpu
        return total

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        return f"{self.cpus} CPU and {self.gpus:g} GPU"


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def wait_for_room(resources: Resources) -> Demand:
    """Return once some node can hold a trial. Refuse at once if none ever will."""
    started, announced, request = time.monotonic(), -math.inf, None
    try:
        while True:
            demand = Demand.resolve(resources)
            offers = [node["Resources"] for node in live_nodes()]
            if demand.slots(offers):
                return demand
            waited, grows = time.monotonic() - started, demand.slots(autoscaler_offers())
            if not grows and waited >= resources.wait_for_nodes:
                sizes = {f"{o.get('CPU', 0):g} CPU and {o.get('GPU', 0):g} GPU" for o in offers}
                raise InputError(
                    f"resources: a trial needs {demand} on one node, and the nodes have "
                    f"{'; '.join(sorted(sizes))}. Ask for less, or set resources.wait_for_nodes "
                    "if larger nodes are on their way."
                )
            # A pending placement group is the demand that an autoscaler answers.
            request = request or ray.util.placement_group([demand.bundle()])
            if waited - announced >= _ANNOUNCE_SECONDS:
                announced = waited
                whom = "the autoscaler to add a node" if grows else "a node"
                logger.info("Waiting for %s with %s (%.0f s so far)", whom, demand, waited)
            time.sleep(0.5)
    finally:
        if request is not None:
            ray.util.remove_placement_group(request)

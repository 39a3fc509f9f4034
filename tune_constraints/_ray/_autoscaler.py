"""Asking an autoscaler for nodes, and hearing what it does about that.

Ray does not tell a driver which nodes an autoscaler may add. So we ask, with placement groups that
do not fit, and read the answer where `ray status` does. Unlike `request_resources`, such a request
ends with its driver, so one that is killed leaves no nodes running.
"""

import time
from collections.abc import Mapping

import ray
from ray.autoscaler.v2.schema import ClusterStatus
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.placement_group import PlacementGroup

MOST_REQUESTS = 64
"""For how many more trials a sweep asks room at a time. Ray retries each request every second."""

_GIVE_WAY_SECONDS = 3.0


def _status() -> ClusterStatus:
    return get_cluster_status(ray.get_runtime_context().gcs_address)


def may_have_autoscaler() -> bool:
    """Whether a launcher made the cluster for Ray's version 2 autoscaler, which needs these ids."""
    status = _status()
    return any(node.instance_id for node in status.active_nodes + status.idle_nodes)


class Launches:
    """Follows the autoscaler's attempts, from now on, to add a kind of node that is not there yet.

    Attributes:
        failure: Why the latest attempt that failed did so, such as a quota.
    """

    def __init__(self) -> None:
        self._last_failed = max((f.failed_ts_s or 0 for f in _status().failed_launches), default=0)
        self.failure: str | None = None

    def under_way(self) -> bool:
        """Whether such a node is starting, or has failed to since the last call."""
        status = _status()
        there = {node.ray_node_type_name for node in status.active_nodes + status.idle_nodes}
        coming = {launch.ray_node_type_name for launch in status.pending_launches}
        coming |= {node.ray_node_type_name for node in status.pending_nodes}
        for launch in sorted(status.failed_launches, key=lambda each: each.failed_ts_s or 0):
            if (launch.failed_ts_s or 0) > self._last_failed:
                self._last_failed, self.failure = launch.failed_ts_s or 0, launch.details
                coming.add(launch.ray_node_type_name)
        return bool(coming - there)


class Requests:
    """Requests for room, each for one trial. It is a context manager, which withdraws them all."""

    def __init__(self, bundle: Mapping[str, float]) -> None:
        self._bundle = dict(bundle)
        self._groups: dict[ray.ObjectRef, PlacementGroup] = {}
        self._quiet_until = 0.0

    def __enter__(self) -> "Requests":
        return self

    def __exit__(self, *error: object) -> None:
        self._withdraw_to(0)

    def keep(self, count: int) -> None:
        """Have `count` requests standing. Call it often: one that is granted holds its room."""
        if self._groups and ray.wait(list(self._groups), timeout=0)[0]:
            # There is room. All step back for a moment, or they would take it before trials do.
            self._quiet_until = time.monotonic() + _GIVE_WAY_SECONDS
        count = min(count, MOST_REQUESTS) if time.monotonic() >= self._quiet_until else 0
        self._withdraw_to(max(0, count))
        while len(self._groups) < count:
            group = ray.util.placement_group([self._bundle])
            self._groups[group.ready()] = group

    def _withdraw_to(self, count: int) -> None:
        while len(self._groups) > count:
            ray.util.remove_placement_group(self._groups.popitem()[1])

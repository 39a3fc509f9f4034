"""Where a worker is, in the words of the results and of messages."""

import socket

import ray

from tune_constraints._devices import check_gpu
from tune_constraints._search import Place


def node_name() -> str:
    """The host and the start of Ray's id for the node, since one host may run several."""
    return f"{socket.gethostname()}/{ray.get_runtime_context().get_node_id()[:8]}"


def this_place() -> Place:
    """The worker's node, and the GPU that Ray gave it, whether or not torch can use that."""
    gpus = ray.get_gpu_ids()
    node_id = ray.get_runtime_context().get_node_id()
    return Place(node_id, node_name(), str(gpus[0]) if gpus else None)


def device_name(device: str) -> str:
    """A GPU under its node's number for it: to torch, every worker's GPU is `cuda:0`."""
    if device != "cuda":
        return device
    return f"cuda:{ray.get_gpu_ids()[0]} ({check_gpu(0).name})"

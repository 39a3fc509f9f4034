"""The checks of `doctor`, on all the nodes of a cluster at once."""

import time
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

import ray

from tune_constraints.sweep._ray._cluster import live_nodes
from tune_constraints.sweep._ray._gpus import gpu_count, name_of, start_check
from tune_constraints.sweep._ray._runtime import Runtime
from tune_constraints.trial._checkup import Finding

_ANSWER_SECONDS = 180


def check_up_nodes(address: str) -> Iterator[tuple[str, list[Finding]]]:
    """Each node's name and findings."""
    with Runtime(address) as runtime:
        runtime.connect()
        version, nodes = metadata.version("tune-constraints"), sorted(live_nodes(), key=name_of)
        answers = [start_check(node, _check_up(), gpu_count(node), version) for node in nodes]
        deadline = time.monotonic() + _ANSWER_SECONDS
        for node, answer in zip(nodes, answers, strict=True):
            yield f"The node {name_of(node)}", _findings(answer, deadline)


def _findings(answer: ray.ObjectRef, deadline: float) -> list[Finding]:
    try:
        result = ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
    except ray.exceptions.GetTimeoutError:
        result = f"gave no answer within {_ANSWER_SECONDS} s"
    except ray.exceptions.RayTaskError as error:
        result = f"failed its check: {error.cause!r}"
    except ray.exceptions.RayError as error:
        result = f"was lost, or its check crashed ({type(error).__name__})"
    return [Finding("node", result, failed=True)] if isinstance(result, str) else result


def _check_up() -> Callable[[int, str], Any]:
    # A nested function is sent by value, so it also runs on a node that lacks this package.
    def check(gpus: int, version: str) -> Any:
        from importlib import metadata

        try:
            installed = metadata.version("tune-constraints")
            if installed != version:
                return f"has tune-constraints {installed}, and this machine has {version}"
            from tune_constraints.trial._checkup import check_up
        except ImportError as error:
            return f"cannot import tune-constraints ({error}); install version {version} there"
        return list(check_up(gpus))

    return check

"""What a worker was doing when it crashed or hung. Ray says only that it died.

The worker has `faulthandler` write its stacks to a file on its node, and the driver fetches that.
"""

import faulthandler
import re
from collections.abc import Callable
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_FETCH_SECONDS = 30


class StackFile:
    """In a worker, the file that gets its stacks on a fatal signal, or when its time is up."""

    def __init__(self, folder: str) -> None:
        self.path = Path(folder, "stacks.txt")
        self._file = self.path.open("ab")
        faulthandler.enable(self._file)

    def begin_trial(self, seconds: float | None) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._file.truncate(0)
        if seconds is not None:
            faulthandler.dump_traceback_later(max(seconds, 0.1), file=self._file)


def fetch_stacks(node_id: str, path: str) -> str | None:
    """The text of a `StackFile`, which may be empty; None if it cannot be had."""
    try:
        if node_id == ray.get_runtime_context().get_node_id():
            return _reader()(path)  # A task would wait for a new worker to start.
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(_reader())
        return str(ray.get(task.remote(path), timeout=_FETCH_SECONDS))
    except (ray.exceptions.RayError, OSError):
        return None


def fatal_signal(stacks: str) -> str | None:
    """The signal that the stacks were written for, such as `segmentation fault`."""
    match = re.search(r"^Fatal Python error: (.+)", stacks, re.MULTILINE)
    return match[1].lower() if match else None


def _reader() -> Callable[[str], str]:
    # A nested function is sent by value, so its worker need not import this package and torch.
    def read(path: str) -> str:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
        # The list of loaded modules that ends a fatal error would crowd out the stacks.
        return text.partition("\nExtension modules:")[0]

    return read

"""Which GPUs torch can use, and work that the driver hands to a process that has one.

Neither Ray's count nor `torch.cuda.is_available` shows that one works. Ray never asks torch, and
torch finds that it has no kernels for a GPU only when it runs one.
"""

import logging
import os
import platform
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from rich.filesize import decimal

logger = logging.getLogger(__name__)

# What CUDA says of a GPU that works, but that other processes have filled or locked.
_IN_USE_MESSAGES = ("out of memory", "busy or unavailable", "CUBLAS_STATUS_ALLOC_FAILED")
_TEST_MATRIX_SIZE = 8


class GpuJob(ABC):
    """A function for `LoadContext.map` that is known to pickle, and uses a GPU if it sees one."""

    @abstractmethod
    def __call__(self, shard: Any) -> Any:
        """The result for one shard."""


@dataclass(frozen=True)
class Gpu:
    """One GPU, by torch's index for it.

    Attributes:
        memory: Its bytes in all.
        problem: Why it cannot be used; None if it can.
        supported: False for a kind of GPU that no change to the machine would make usable.
    """

    index: int
    name: str
    memory: int = 0
    problem: str | None = None
    supported: bool = True

    @property
    def description(self) -> str:
        return f"{self.name} ({decimal(self.memory)})"


@dataclass(frozen=True)
class Survey:
    """A machine's GPUs.

    Attributes:
        exclusive: Whether some GPU admits only one process at a time.
        logical: Whether its GPUs are declared to be mere slots, whose trials run on the CPU.
        visible: The entries of `CUDA_VISIBLE_DEVICES`, if it is set.
    """

    gpus: tuple[Gpu, ...]
    exclusive: bool = False
    logical: bool = False
    visible: tuple[str, ...] = ()

    def id_of(self, gpu: Gpu) -> str:
        """What Ray and nvidia-smi call it. Torch counts only the visible GPUs."""
        return self.visible[gpu.index] if gpu.index < len(self.visible) else str(gpu.index)

    @property
    def usable(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.problem is None]

    def usable_text(self) -> str:
        """Such as "2 x NVIDIA L4 (23.6 GB)"."""
        if self.logical:
            return f"{len(self.gpus)} x logical GPU, whose trials run on the CPU"
        kinds = [gpu.description for gpu in self.usable]
        return ", ".join(f"{kinds.count(kind)} x {kind}" for kind in dict.fromkeys(kinds))

    def problem_text(self) -> str:
        """Each distinct problem, after the GPUs that have it; empty if all can be used."""
        ids_by_problem: dict[str, list[str]] = {}
        for gpu in self.gpus:
            if gpu.problem is not None:
                ids_by_problem.setdefault(gpu.problem, []).append(self.id_of(gpu))
        return "; ".join(
            f"GPU {', '.join(ids)}: {problem}" for problem, ids in ids_by_problem.items()
        )


def gpus_are_logical() -> bool:
    """Whether this machine's GPUs exist only in Ray's count, as on a cluster made for tests."""
    return os.environ.get("TUNE_CONSTRAINTS_LOGICAL_GPUS") == "1"


def survey(count: int | None = None) -> Survey:
    """Try the first `count` GPUs, by default all. This process then holds memory on each."""
    if count is None:
        count = _count_gpus()
    if gpus_are_logical():
        return Survey(tuple(Gpu(index, "logical GPU") for index in range(count)), logical=True)
    exclusive = any("Exclusive" in mode for mode in _compute_modes())
    return Survey(tuple(map(check_gpu, range(count))), exclusive, visible=_visible() or ())


def check_gpu(index: int) -> Gpu:
    """Multiply two matrices on a GPU, and read the result back."""
    if _is_apple_silicon():
        return Gpu(index, "Apple GPU", problem="Apple's GPU is not supported", supported=False)
    if not torch.backends.cuda.is_built():
        cause = f"torch {torch.__version__} was built without CUDA; install a build that has it"
        return Gpu(index, "GPU", problem=cause)
    name, memory = "GPU", 0
    problem: str | None = None
    try:
        properties = torch.cuda.get_device_properties(index)
        name, memory = properties.name, properties.total_memory
        ones = torch.ones(_TEST_MATRIX_SIZE, _TEST_MATRIX_SIZE, device=torch.device("cuda", index))
        total = (ones @ ones).sum().item()
        if total != _TEST_MATRIX_SIZE**3:
            problem = f"a sum that should be {_TEST_MATRIX_SIZE**3} came out as {total}"
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        if not any(sign in str(error) for sign in _IN_USE_MESSAGES):
            problem = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return Gpu(index, name, memory, problem)


def default_device() -> torch.device:
    """The current GPU if it works, or else the CPU, with a warning if that leaves a GPU idle."""
    if gpus_are_logical() or not _count_gpus():
        return torch.device("cpu")
    problem = check_gpu(torch.cuda.current_device() if torch.cuda.is_initialized() else 0).problem
    if problem is None:
        return torch.device("cuda")
    _warn_once(f"Using the CPU, as this machine's GPU cannot be used: {problem}")
    return torch.device("cpu")


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _count_gpus() -> int:
    """How many GPUs this process may use, including those that torch cannot see."""
    if _is_apple_silicon():
        return 1
    if torch_count := torch.cuda.device_count():
        return torch_count
    installed, visible = len(_compute_modes()), _visible()
    return installed if visible is None else min(installed, len(visible))


def _visible() -> tuple[str, ...] | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    return tuple(entry for entry in listed.split(",") if entry not in ("", "-1", "NoDevFiles"))


def _is_apple_silicon() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


@cache
def _compute_modes() -> list[str]:
    """A line for each GPU that NVIDIA's driver has, such as "Default" or "Exclusive_Process"."""
    command = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return result.stdout.splitlines()

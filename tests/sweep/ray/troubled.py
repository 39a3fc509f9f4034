"""The toy task, on hardware and with configurations that go wrong."""

import ctypes
import os
import resource
import time
from pathlib import Path

import torch

from tests.toy import Toy


class Troubled(Toy):
    """Each worker leaves a file in `scratch`, and trains only while `scratch` has no `hold`.

    With a `hold`, the file `pass-PID` lets one worker through.
    """

    class Options(Toy.Options):
        bad_gpu: str | None = None

    def loss(self, output, batch):
        if os.environ.get("CUDA_VISIBLE_DEVICES", "none") == self.options.bad_gpu:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        if torch.is_grad_enabled() and "RAY_RAYLET_PID" in os.environ:  # Not in the driver.
            if self.options.trouble == "hang":
                wait_for_ever()
            if self.options.trouble == "segfault":
                read_address_zero()
            if self.options.scratch:
                wait_for_leave(Path(self.options.scratch))
        return super().loss(output, batch)


def wait_for_leave(scratch):
    (scratch / f"worker-{os.getpid()}").touch()
    while (scratch / "hold").exists() and not (scratch / f"pass-{os.getpid()}").exists():
        time.sleep(0.1)


def wait_for_ever():
    ctypes.PyDLL(None).sleep(10**6)  # It keeps Python's lock, as a stuck driver call may.


def read_address_zero():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)

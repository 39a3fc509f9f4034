"""Which GPUs torch can use, and how tensors reach them."""

from tune_constraints._devices._gpu_job import GpuJob
from tune_constraints._devices._survey import (
    Gpu,
    Survey,
    check_gpu,
    default_device,
    gpus_are_logical,
    survey,
)
from tune_constraints._devices._tables import TABLE_SHARE, kept_on, set_gpu_share
from tune_constraints._devices._transfer import prefetch, send

__all__ = [
    "TABLE_SHARE",
    "Gpu",
    "GpuJob",
    "Survey",
    "check_gpu",
    "default_device",
    "gpus_are_logical",
    "kept_on",
    "prefetch",
    "send",
    "set_gpu_share",
    "survey",
]

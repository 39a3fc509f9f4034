"""Which GPUs torch can use, how tensors reach them, and how steps are replayed there."""

from tune_constraints._devices._attention import for_varying_shapes
from tune_constraints._devices._gpu_job import GpuJob
from tune_constraints._devices._graphs import StepGraphs, engine_log
from tune_constraints._devices._rows import (
    add_scaled,
    dot,
    gather_rows,
    is_stacked,
    per_trial,
    scatter_rows,
)
from tune_constraints._devices._survey import (
    Gpu,
    Survey,
    check_gpu,
    default_device,
    gpus_are_logical,
    survey,
)
from tune_constraints._devices._tables import TABLE_SHARE, kept_on, send, set_gpu_share

__all__ = [
    "TABLE_SHARE",
    "Gpu",
    "GpuJob",
    "StepGraphs",
    "Survey",
    "add_scaled",
    "check_gpu",
    "default_device",
    "dot",
    "engine_log",
    "for_varying_shapes",
    "gather_rows",
    "gpus_are_logical",
    "is_stacked",
    "kept_on",
    "per_trial",
    "scatter_rows",
    "send",
    "set_gpu_share",
    "survey",
]

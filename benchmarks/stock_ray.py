"""Ray for the stock side of a comparison."""

from contextlib import contextmanager
from unittest.mock import patch

import ray

from tune_constraints.sweep import local_ray


@contextmanager
def stock_ray():
    """On loopback like ours, but with no runtime environment, which slows each worker's start."""
    init = ray.init
    with patch("ray.init", lambda **given: init(**given | {"runtime_env": None})), local_ray():
        yield

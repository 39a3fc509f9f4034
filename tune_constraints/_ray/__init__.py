"""Everything that touches Ray's runtime."""

from tune_constraints._ray._driver import drive
from tune_constraints._ray._embedded import local_ray
from tune_constraints._ray._trainable import HALT, REPORT, TrialActor

__all__ = ["HALT", "REPORT", "TrialActor", "drive", "local_ray"]

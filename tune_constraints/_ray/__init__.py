"""Everything that touches Ray's runtime."""

from tune_constraints._ray._doctor import check_up_nodes
from tune_constraints._ray._driver import drive
from tune_constraints._ray._embedded import local_ray
from tune_constraints._ray._flat_space import FlatSpace
from tune_constraints._ray._last_words import end_process
from tune_constraints._ray._ledger_callback import LedgerCallback
from tune_constraints._ray._shards import map_on_this_machine
from tune_constraints._ray._stock_trainable import stock_trainable
from tune_constraints._ray._trainable import TrialActor

__all__ = [
    "FlatSpace",
    "LedgerCallback",
    "TrialActor",
    "check_up_nodes",
    "drive",
    "end_process",
    "local_ray",
    "map_on_this_machine",
    "stock_trainable",
]

"""What runs next, what is pruned and what is confirmed."""

from tune_constraints._search._cohort_sample import sample_of_a_cohort
from tune_constraints._search._conductor import Conductor
from tune_constraints._search._confirm import confirm_bound
from tune_constraints._search._continuing import (
    Permissions,
    continuation,
)
from tune_constraints._search._observer import Observer
from tune_constraints._search._opening import (
    close_sweep,
    is_fit_to_show,
    show_last_setup,
    sweep_folder,
)
from tune_constraints._search._pace import seconds_allowed, usual_if_slow
from tune_constraints._search._placing import check_folder
from tune_constraints._search._rota import OpenSweep, Rota
from tune_constraints._search._search import Search
from tune_constraints._search._time_left import seconds_left
from tune_constraints._search._triage import Place

__all__ = [
    "Conductor",
    "Observer",
    "OpenSweep",
    "Permissions",
    "Place",
    "Rota",
    "Search",
    "check_folder",
    "close_sweep",
    "confirm_bound",
    "continuation",
    "is_fit_to_show",
    "sample_of_a_cohort",
    "seconds_allowed",
    "seconds_left",
    "show_last_setup",
    "sweep_folder",
    "usual_if_slow",
]

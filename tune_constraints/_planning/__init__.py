"""From a sweep file to its space, its recipe and what makes trials comparable."""

from tune_constraints._planning._cohorts import FEWEST_FOR_AUTO, CohortKeys, Workload
from tune_constraints._planning._conditions import plan_conditions
from tune_constraints._planning._domain import Domain
from tune_constraints._planning._plan import Loaded, Plan
from tune_constraints._planning._recipe import Recipe
from tune_constraints._planning._space import Space
from tune_constraints._planning._user_code import UserCode, user_errors
from tune_constraints._planning.comparability._behaviour import changes_to_training
from tune_constraints._planning.comparability._changes import (
    MEASURING,
    Change,
    besides,
    changed_settings,
    changes,
    refuse_changes,
    refuse_other_storage,
)
from tune_constraints._planning.comparability._corrections import corrections_lacking
from tune_constraints._planning.comparability._manifests import (
    library_versions,
    new_manifest,
    with_history,
)
from tune_constraints._planning.comparability._rule_fingerprint import rule_fingerprints
from tune_constraints._records import Params

__all__ = [
    "FEWEST_FOR_AUTO",
    "MEASURING",
    "Change",
    "CohortKeys",
    "Domain",
    "Loaded",
    "Params",
    "Plan",
    "Recipe",
    "Space",
    "UserCode",
    "Workload",
    "besides",
    "changed_settings",
    "changes",
    "changes_to_training",
    "corrections_lacking",
    "library_versions",
    "new_manifest",
    "plan_conditions",
    "refuse_changes",
    "refuse_other_storage",
    "rule_fingerprints",
    "user_errors",
    "with_history",
]

"""What `run --dry-run` says of cohorts."""

from collections.abc import Iterator
from functools import partial

from tune_constraints._planning import FEWEST_FOR_AUTO, CohortKeys, Plan, Space, Workload
from tune_constraints._records import Cell
from tune_constraints._search import Search, confirm_bound, sample_of_a_cohort
from tune_constraints.training import Data, why_alone


def cohort_lines(plan: Plan, space: Space, data: Data | None) -> Iterator[str]:
    """Which cells run alone, and why. Without `data`, the model cannot be tried."""
    search, keys = Search(plan.spec, space), CohortKeys(plan.recipe)
    work = Workload.of(plan.recipe, search.planned, confirm_bound(plan.spec, space))
    reason = work.why_alone
    if not reason and not work.may_form(on_gpu=True):
        reason = "no two are under way at once"
    if not reason and data is not None:
        params, *_ = sample_of_a_cohort(search, keys, 1)
        reason = why_alone(partial(plan.recipe.trainer, data, params, 0, "cpu"))
    if reason:
        yield f"Cohorts: none. Trials run alone, because {reason}"
        return
    alone: dict[str, list[Cell]] = {}
    for cell in space.cells:
        if reason := keys.why_alone(space.typical(cell)):
            alone.setdefault(reason, []).append(cell)
    together = len(space.cells) - sum(map(len, alone.values()))
    line = f"Cohorts: {together} of {len(space.cells)} cells can train in them"
    if work.cohort == "auto":
        line += ", where a few timed steps show that to be faster"
    if not work.may_form(on_gpu=False):
        line += f". A CPU forms none for fewer than {FEWEST_FOR_AUTO} trials"
    yield line
    for reason, cells in alone.items():
        yield f"  {', '.join(map(str, cells))}: alone, because {reason}"

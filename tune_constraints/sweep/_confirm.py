"""The confirm stage: the best configurations and the baseline again, on the same fresh seeds."""

from collections import Counter
from collections.abc import Sequence

from tune_constraints.core._ranking import rank
from tune_constraints.core._records import Cell, Measured, Params, TrialRecord
from tune_constraints.core._spec import SweepSpec
from tune_constraints.trial._space import Space


def confirm_trials(spec: SweepSpec, records: Sequence[TrialRecord]) -> list[tuple[Params, int]]:
    """The configurations and seeds that the confirm stage still lacks, a seed at a time."""
    if spec.confirm is None:
        return []
    search = [record for record in records if record.stage == "search"]
    ordered = [entry.best for entry in rank(search, spec.objective)]
    # A cell whose trials all collapsed or were pruned still gets its confirm seeds.
    others = sorted(
        (record for record in search if record.history and record.status != "failed"),
        key=lambda record: (-record.epochs, -_score_ignoring_collapse(record, spec)),
    )
    ranked_cells = {record.cell for record in ordered}
    ordered += [
        record
        for record in others
        if record.cell not in ranked_cells
        and (spec.confirm.per == "cell" or record.cell.is_baseline)
    ]
    taken: Counter[Cell | None] = Counter()
    chosen = []
    for record in ordered:
        pool = spec.confirm.pool(record.cell)
        taken[pool] += 1
        places = 1 if record.cell.is_baseline else spec.confirm.top
        if taken[pool] <= places:
            chosen.append(record)
    done = {(record.config, record.seed) for record in records}
    seeds = range(spec.search.seed + 1, spec.search.seed + 1 + spec.confirm.seeds)
    return [(r.params, seed) for seed in seeds for r in chosen if (r.config, seed) not in done]


def confirm_bound(spec: SweepSpec, space: Space) -> int:
    """The most trials that the confirm stage can have."""
    if spec.confirm is None:
        return 0
    pools = len(space.cells) - 1 if spec.confirm.per == "cell" else 1
    return (pools * spec.confirm.top + 1) * spec.confirm.seeds


def _score_ignoring_collapse(record: TrialRecord, spec: SweepSpec) -> float:
    measured = Measured.of(record.validation)
    return spec.objective.score(measured.performance, measured.violation, items=measured.items)

"""The answer of a sweep: what to do, and its best configuration beside the baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pandas as pd

from tune_constraints.analysis.reading._results import PathLike, load_results
from tune_constraints.analysis.statistics._advice import (
    ENFORCED,
    Approach,
    advice_sentences,
    advise,
    candidates,
    margin,
    use_commands,
    warnings_of,
)
from tune_constraints.analysis.statistics._choice import (
    Choice,
    choose,
    leave_one_seed_out_metrics,
    row_of,
)
from tune_constraints.analysis.statistics._gains import ablated_keys, gains_notes, gains_table
from tune_constraints.analysis.statistics._intervals import Estimate, difference
from tune_constraints.analysis.statistics._item_intervals import ItemDifference, item_difference
from tune_constraints.analysis.statistics._landscape import Landscape
from tune_constraints.analysis.statistics._notes import (
    Folders,
    edge_note,
    enforced_lead_note,
    folders_of,
    lead_note,
    unrepeated_score_note,
)
from tune_constraints.analysis.statistics._ranking import Ranking, rankings
from tune_constraints.analysis.statistics._top import DEFAULT_K, check_k, top_notes, top_table
from tune_constraints.core import Objective
from tune_constraints.core._note import Note
from tune_constraints.core._records import BASELINE, ENFORCEMENT, TIME_LIMIT_REACHED
from tune_constraints.core._table_text import one_line


@dataclass(frozen=True)
class Verdict:
    """One task's answer. `str` gives the advice and its reasons in a few sentences.

    Attributes:
        task: The task's name.
        objective: What the configurations were ranked by.
        best: The ranking's winner, with no rule enforced, which `export` takes by default. None if
            no trial completed without collapsing. It may be the baseline.
        baseline: The best configuration with the loss `none`.
        difference: The best minus the baseline for each metric, paired by seed.
        meets_limit: Whether the best is within `max_violation`; None without a limit.
        left_out: The number of trials that could not be named best, for each reason.
        notes: What a reader must know before quoting the figures. Each is a string, with a `text`
            and perhaps a `command`.
        advice: `train` with constraints, `enforce` them at prediction, `both` or `neither`,
            chosen on validation data. None if `best` is.
        approaches: The best configuration for each of those four that was measured, or None if all
            its trials collapsed or diverged. The metrics of `enforce` and `both` are those with
            the rules enforced.
        margins: The advised approach's validation score minus that of each other one.
        advice_meets_limit: Whether the advised approach is within `max_violation`, if there is one.
        warnings: Reasons not to use the advised model, or the best, at all.
        commands: The shell commands to run next, for the sweep folders among the sources. Those
            of `notes` come first.
        item_difference: Where each has only one seed, the best constrained configuration minus the
            baseline, paired by item. It needs the sweep's folder among the sources.
    """

    task: str
    objective: Objective
    best: Choice | None
    baseline: Choice | None
    difference: dict[str, Estimate]
    meets_limit: bool | None
    left_out: dict[str, int]
    notes: list[Note]
    advice: Approach | None = None
    approaches: dict[Approach, Choice | None] = field(default_factory=dict)
    margins: dict[Approach, Estimate] = field(default_factory=dict)
    advice_meets_limit: bool | None = None
    warnings: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    item_difference: ItemDifference | None = None

    @property
    def sentences(self) -> list[str]:
        """The advice, then any warnings, then the figures behind it."""
        if self.advice is None:
            return [
                f"On {self.task}, no trial completed without collapsing, so none can be advised."
            ]
        first, *reasons = advice_sentences(
            self.advice,
            self.approaches,
            self.margins,
            self.objective,
            meets_limit=self.advice_meets_limit is not False,
        )
        if self.item_difference:
            reasons.append(str(self.item_difference))
        return [f"On {self.task}, for {self.objective}, {first}", *self.warnings, *reasons]

    def __str__(self) -> str:
        return " ".join(self.sentences)


def verdict(
    results: pd.DataFrame, *, beta: float | None = None, sources: Iterable[PathLike] = ()
) -> list[Verdict]:
    """For each task, what to do, and the configuration that is best beside the baseline.

    Args:
        sources: The paths that `results` was loaded from. Commands, intervals over items and the
            note on a range's edge are given only for a sweep folder among them.
    """
    folders = folders_of(sources)
    return [verdict_of(ranking, folders) for ranking in rankings(results, beta, quiet=True)]


def verdict_of(ranking: Ranking, folders: Folders) -> Verdict:
    """One task's `verdict`."""
    best = baseline = meets_limit = None
    differences = {}
    if ranking.baseline is not None:
        baseline = choose(ranking, ranking.baseline, {})
    if ranking.winner:
        config = ranking.winner.config
        fair = {} if config == ranking.baseline else leave_one_seed_out_metrics(ranking)
        best = choose(ranking, config, fair)
        if ranking.objective.max_violation is not None:
            meets_limit = ranking.winner.meets_limit
    if best and baseline and best.config != baseline.config:
        for metric in [metric for metric in best.metrics if metric in baseline.metrics]:
            other = ranking.sample(baseline.config, metric)
            differences[metric] = difference(ranking.sample(best.config, metric), other).widened(
                difference(fair[metric], other) if metric in fair else None
            )
    lead = lead_note(ranking, folders) or unrepeated_score_note(ranking, folders)
    notes = _notes(ranking, best, baseline, lead)
    answer = Verdict(
        ranking.task,
        ranking.objective,
        best,
        baseline,
        differences,
        meets_limit,
        ranking.left_out,
        notes,
    )
    if best is None:
        return answer
    return _with_advice(answer, best, ranking, folders)


def _with_advice(answer: Verdict, best: Choice, ranking: Ranking, folders: Folders) -> Verdict:
    measured = candidates(ranking)
    usable = {approach: candidate for approach, candidate in measured.items() if candidate}
    advice = advise(usable)
    advised = usable[advice]
    edge = edge_note(ranking, [advised.choice, best], folders)
    remarks = []
    if advice in ENFORCED:
        remarks.append(enforced_lead_note(advised.ranking, ranking))
    if any(approach in usable for approach in ENFORCED):
        remarks.append(_enforcement_note(ranking, best, folders))
    notes = answer.notes + ([edge] if edge else []) + _as_notes(remarks)
    commands = [note.command for note in notes if note.command]
    commands += use_commands(advised.ranking, advised.choice, advice in ENFORCED, folders)
    return replace(
        answer,
        notes=notes,
        advice=advice,
        approaches={
            key: candidate.choice if candidate else None for key, candidate in measured.items()
        },
        margins={key: margin(advised, other) for key, other in usable.items() if key != advice},
        advice_meets_limit=None if answer.meets_limit is None else advised.standing.meets_limit,
        warnings=warnings_of(advised.choice, best, answer.baseline, ranking.objective),
        commands=commands,
        item_difference=item_difference(ranking, folders),
    )


def _enforcement_note(ranking: Ranking, best: Choice, folders: Folders) -> str | None:
    folder = folders.get(row_of(ranking, best)["sweep"])
    note = folder.manifest().info.get(ENFORCEMENT) if folder else None
    return one_line(str(note)) if note else None


def _notes(
    ranking: Ranking, best: Choice | None, baseline: Choice | None, lead: Note | None
) -> list[Note]:
    notes = [ranking.limit_note()]
    limit = ranking.objective.max_violation
    if best and limit is not None and not notes[0]:
        seeds = ranking.rows(best.config)
        usable = seeds[seeds["usable"]].reindex(columns=["violation_upper", "test_violation"])
        upper, test = usable.mean()
        if upper > limit:
            notes.append(
                f"The best configuration's violation is within {limit:g}, but its "
                f"{ranking.objective.confidence:.0%} upper bound, {upper:.4f}, is not."
            )
        if test > limit:
            notes.append(f"On test data its violation, {test:.4f}, is above {limit:g}.")
    limit_notes, notes = _as_notes(notes), []
    if best and best.seeds == 1 and len(ranking.ranked) > 1 and not lead:
        notes.append(
            f"The best of {len(ranking.ranked)} configurations on one seed is an overestimate. "
            "`confirm` in the sweep file reruns the leaders on fresh seeds."
        )
    if best and best.seeds > 1 and not ranking.sample(best.config, "score").by_seed:
        notes.append(
            "The table gives only means and deviations, so nothing is paired by seed, and the "
            "intervals make no allowance for the best having been chosen from these same figures."
        )
    if best and not baseline:
        notes.append(
            "No baseline (loss `none`) completed, so the gain from constraints is unknown."
        )
    chosen = {choice.config: choice for choice in (best, baseline) if choice}
    notes += [
        f"The {'baseline' if choice.cell == BASELINE else 'best'} diverged or collapsed on "
        f"{choice.lost} of {choice.seeds} seeds, which counts as 0 in its score."
        for choice in chosen.values()
        if choice.lost
    ]
    notes += [_time_limit_note(ranking), ranking.left_out_note()]
    return limit_notes + ([lead] if lead else []) + _as_notes(notes)


def _as_notes(texts: Iterable[str | None]) -> list[Note]:
    return [Note(text) for text in texts if text]


def _time_limit_note(ranking: Ranking) -> str | None:
    columns = [f"{split}enforced_{TIME_LIMIT_REACHED}" for split in ("", "test_")]
    counts = ranking.trials.reindex(columns=columns).astype(float).sum(axis="columns")
    if not counts.any():
        return None
    return (
        f"Enforcing the rules reached `train.enforce_time_limit` on up to {counts.max():.0f} items "
        f"in {int((counts > 0).sum())} of the trials, so their enforced figures are not exact."
    )


@dataclass(frozen=True, eq=False)
class Summary:
    """One task's verdict and per-axis top-k, as `run` prints them when a sweep ends.

    Attributes:
        verdict: The best configuration beside the baseline.
        top: The task's rows of `top_k`, for all three axes.
        k: How many of each value's cells `top` averages.
        top_notes: Whatever makes `top` an unfair comparison.
        trials: The number of trials, whatever their status.
        errors: The number of trials that ended with each error message, commonest first.
        gains: Its rows of `gains` if it is one of several conditions, and otherwise None.
        gains_notes: What a reader must know before comparing those conditions.
    """

    verdict: Verdict
    top: pd.DataFrame
    k: int
    top_notes: list[str]
    trials: int
    errors: dict[str, int]
    gains: pd.DataFrame | None = None
    gains_notes: list[str] = field(default_factory=list)


def summary(*sources: PathLike, k: int = DEFAULT_K, beta: float | None = None) -> list[Summary]:
    """Summarise each task and condition of the sources: sweep folders, or CSV or Parquet tables."""
    check_k(k)
    task_rankings = rankings(load_results(*sources, beta=beta), quiet=True)
    folders = folders_of(sources)
    is_ablation, notes = bool(ablated_keys(task_rankings)), gains_notes(task_rankings)
    summaries = []
    for ranking in task_rankings:
        top = top_table(Landscape(ranking), None, k)
        summaries.append(
            Summary(
                verdict=verdict_of(ranking, folders),
                top=top,
                k=k,
                top_notes=top_notes(ranking, top),
                trials=len(ranking.trials),
                errors=ranking.trials["error"].value_counts().to_dict(),
                gains=gains_table([ranking]) if is_ablation else None,
                gains_notes=notes,
            )
        )
    return summaries

"""What the rules fixed and broke: counts, the shift in the labels, and examples."""

import pandas as pd

from tune_constraints.analysis.output._items_table import changes_view, examples_view, shift_view
from tune_constraints.analysis.output.report._section import Evidence, Section
from tune_constraints.analysis.statistics._errors import baseline_row, compared
from tune_constraints.analysis.statistics._notes import Folder
from tune_constraints.core._records import TrialRecord
from tune_constraints.store._item_files import OutputsMissing

_EXAMPLES = 5


def section(task: Evidence) -> Section | None:
    ranking = task.ranking
    if ranking.best_constrained is None or not task.folders:
        return None
    rows = ranking.rows(ranking.best_constrained)
    best = rows.sort_values(["usable", "score"], ascending=False, kind="stable").iloc[0]
    ours = _located(task, best)
    theirs = _located(task, baseline_row(ranking, ours[1].seed)) if ours else None
    if ours is None or theirs is None:
        return None
    split = "test" if ours[1].test else "validation"
    values: dict[str, object] = {
        "cell": best["cell"],
        "split": split,
        "ours": ours[1],
        "theirs": theirs[1],
    }
    try:
        found = compared(ours, theirs, split)
    except OutputsMissing as error:
        values["missing"] = f"Not shown, since {error}."
    else:
        assert found.theirs is not None
        items = found.table()
        counts = found.ours.gold_counts, found.theirs.predicted_counts, found.ours.predicted_counts
        counted = "word" if found.ours.counts_words else "label"
        values |= {
            "changes": changes_view(items, "constrained", "baseline"),
            "counted": counted,
            "examples": _examples(items) if task.quotes_data else None,
        }
        if task.quotes_data or not found.ours.counts_words:
            values["shifts"] = shift_view(*counts).rename(columns={"label": counted})
    return Section("_items.html", values, link="Fixed and broken", anchor="items")


def _located(task: Evidence, row: pd.Series | None) -> tuple[Folder, TrialRecord] | None:
    folder = None if row is None else task.folders.get(row["sweep"])
    if row is None or folder is None:
        return None
    return folder, folder.records[row["trial"]]


def _examples(items: pd.DataFrame) -> list[tuple[str, int, pd.DataFrame]]:
    """For each kind of item, its number and a few that are spread evenly through the data."""
    kinds = {
        "Fixed": items["change"] == "fixed",
        "Broken": items["change"] == "broken",
        "Still breaking a rule": items["violates"].map(bool) & (items["rule_change"] == "same"),
        "Newly breaking a rule": items["rule_change"] == "broken",
    }
    examples = []
    for title, chosen in kinds.items():
        if count := int(chosen.sum()):
            few = items[chosen].iloc[:: max(1, count // _EXAMPLES)].head(_EXAMPLES)
            examples.append((title, count, examples_view(few, "constrained", "baseline")))
    return examples

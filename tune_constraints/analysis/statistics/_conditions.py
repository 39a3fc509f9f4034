"""What a table that spans conditions needs: their columns, and whether they measure alike."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from tune_constraints.analysis.output._labels import setting_text
from tune_constraints.analysis.reading._columns import Context
from tune_constraints.analysis.statistics._ranking import Ranking

_RULE_KEYS = ("task.rules", "task.constraints")
_EVALUATION_KEYS = ("task.name", "task.data.validation", "task.data.test")


def with_conditions(table: pd.DataFrame, contexts: Iterable[Context]) -> pd.DataFrame:
    """The table with a column for each ablated key after `task`, which holds a context's label."""
    by_label = {str(context): context.condition for context in contexts}
    return with_columns(table, [by_label[label] for label in table["task"]])


def with_columns(table: pd.DataFrame, conditions: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """The table with each row's condition after `task`."""
    if not any(conditions):
        return table
    added = pd.DataFrame(conditions, index=table.index).convert_dtypes()
    return pd.concat([table[["task"]], added, table.drop(columns="task")], axis="columns")


def unlike_note(task_rankings: Sequence[Ranking], key: str) -> str | None:
    """A note if rankings that differ in `key` do not measure the same thing."""
    if len({setting_text(ranking.trials[key].iloc[0]) for ranking in task_rankings}) < 2:
        return None
    measured = [_measured(ranking) for ranking in task_rankings if len(ranking.counted)]
    if _is_under(key, _RULE_KEYS) or len({groups for groups, _ in measured}) > 1:
        reason = "other rules change what violation means"
    elif _is_under(key, ["objective"]):
        reason = "each is scored by its own objective"
    elif _is_under(key, _EVALUATION_KEYS) or len({items for _, items in measured}) > 1:
        reason = "each is evaluated in its own way, or on its own data"
    else:
        return None
    return (
        f"The values of {key} measure different things: {reason}, so their scores do not "
        "compare. The gain over each one's own baseline (`--metric gain`) shows where "
        "constraints help more."
    )


def _is_under(key: str, blocks: Sequence[str]) -> bool:
    """Whether setting `key` sets one of `blocks`, or a part of one."""
    return any(f"{key}.".startswith(f"{block}.") or block.startswith(f"{key}.") for block in blocks)


def _measured(ranking: Ranking) -> tuple[frozenset[str], str]:
    """The groups of rules that were measured, and on how many items."""
    groups = [name for name in ranking.counted if str(name).startswith("rho_")]
    items = ranking.counted["items"].max() if ranking.has("items") else None
    return frozenset(filter(ranking.has, groups)), setting_text(items)

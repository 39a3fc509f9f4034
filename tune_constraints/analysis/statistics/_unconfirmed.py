"""The notes that a configuration which was never confirmed may be the best."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tune_constraints._presentation import one_line
from tune_constraints._records import BASELINE, TrialOutputs, TrialRecord
from tune_constraints._store import ConfirmAdvice, ItemFiles, SweepFolder, lead_text
from tune_constraints.analysis.reading._results import PathLike
from tune_constraints.analysis.statistics._ranking import Ranking

_FLUKE = 0.8
"""A configuration was lucky in the search if fresh seeds give less than this share of its score."""

_RUNNERS_UP = 3


class Folder(SweepFolder):
    """A sweep folder among the sources, which reads its ledger once for all its advice.

    Attributes:
        source: The path that was given: its own, or that of the sweep whose condition it is.
    """

    def __init__(self, folder: SweepFolder, source: Path) -> None:
        super().__init__(folder.path, folder.setup)
        self.source = source
        self._outputs: dict[str, TrialOutputs] = {}

    def trials(self) -> list[TrialRecord]:
        return list(self.records.values())

    @cached_property
    def records(self) -> dict[str, TrialRecord]:
        """Its trials, by id."""
        return {record.trial: record for record in super().trials()}

    def outputs(self, trial: str) -> TrialOutputs:
        """A completed trial's stored outputs. Raises `OutputsMissing` if there are none."""
        if trial not in self._outputs:
            self._outputs[trial] = ItemFiles(self.home).outputs(self.records[trial])
        return self._outputs[trial]

    @cached_property
    def confirming(self) -> ConfirmAdvice:
        return ConfirmAdvice(self)


Folders = dict[str, Folder]


def folders_of(sources: Iterable[PathLike]) -> Folders:
    """The sweep folders among the sources, under each name that the `sweep` column may give."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    found = {}
    for source in sources:
        path = Path(source).expanduser().resolve()
        root = SweepFolder(path)
        if ablation := root.ablation():
            for own in (root.of(condition, ablation) for condition in ablation.conditions):
                name = f"{root.home.name}/{own.path.name}"
                found[name] = found[str(own.path)] = Folder(own, path)
        elif root.exists():
            found[path.name] = found[str(path)] = Folder(root, path)
    return found


def lead_note(ranking: Ranking, folders: Folders) -> str | None:
    """Names the unconfirmed leader, if any. A second line has the command that confirms it.

    There is no note for a table without a confirm stage, as nothing can be run to confirm it.
    """
    config = ranking.unconfirmed_leader
    if config is None:
        return None
    row, objective = ranking.configs.loc[config], ranking.objective
    folder = folders.get(ranking.rows(config)["sweep"].iloc[0])
    if folder is None and not ranking.configs["confirmed"].any():
        return None
    is_best = config == ranking.ranked.index[0]
    text = one_line(lead_text(row["cell"], row["trial"], row["score"], objective, is_best))
    if folder is None:
        return f"{text} `best`, given the sweep's folder, prints the command that confirms it."
    return f"{text} {folder.confirming.how(config, objective)}"


def fluke_note(ranking: Ranking, folders: Folders) -> str | None:
    """Says that every confirmed constrained configuration failed to repeat its search score.

    The baseline may then win by default. A second line has the command that confirms the next few.
    """
    constrained = ranking.configs[ranking.configs["loss"] != BASELINE]
    confirmed = constrained[constrained["confirmed"]].sort_values("score", ascending=False)
    waiting = constrained[~constrained["confirmed"] & constrained["usable"]].head(_RUNNERS_UP)
    if confirmed.empty or waiting.empty:
        return None
    search = ranking.trials[ranking.trials["stage"] == "search"]
    searched = search.groupby("config")["score"].max().reindex(confirmed.index)
    if not (confirmed["score"] < _FLUKE * searched).all():
        return None
    row = confirmed.iloc[0]
    text = one_line(
        f"{row['cell']} was lucky in the search: it scored {searched.iloc[0]:.4f} there and "
        f"{row['score']:.4f} on fresh seeds. A runner-up may do better."
    )
    folder = folders.get(ranking.rows(waiting.index[-1])["sweep"].iloc[0])
    if folder is None:
        return f"{text} A higher `confirm.top` reruns them."
    how = folder.confirming.how(waiting.index[-1], ranking.objective, subject="the next best")
    return f"{text} {how}"


def enforced_lead_note(enforced: Ranking, plain: Ranking) -> str | None:
    """Names an unconfirmed configuration that leads only when the rules are enforced.

    There is no command for it, since the confirm stage chooses by the figures without enforcement.
    """
    config = enforced.unconfirmed_leader
    if config in (None, plain.unconfirmed_leader, enforced.ranked.index[0]):
        return None
    row = enforced.configs.loc[config]
    return one_line(
        f"With the rules enforced, {row['cell']} (trial {row['trial']}) did better in the search "
        f"than the configuration advised. It scores {row['score']:.4f}, but is not confirmed."
    )

"""The note that an unconfirmed configuration leads."""

import os
from collections.abc import Iterable
from pathlib import Path

from tune_constraints._presentation import one_line
from tune_constraints._store import ConfirmAdvice, SweepFolder, lead_text
from tune_constraints.analysis.reading._results import PathLike
from tune_constraints.analysis.statistics._ranking import Ranking

Folders = dict[str, ConfirmAdvice]


def folders_of(sources: Iterable[PathLike]) -> Folders:
    """The sweep folders among the sources, under each name that the `sweep` column may give."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    found = {}
    for source in sources:
        path = Path(source).expanduser().resolve()
        if path.is_dir():
            found[path.name] = found[str(path)] = ConfirmAdvice(SweepFolder(path))
    return found


def lead_note(ranking: Ranking, folders: Folders) -> str | None:
    """Names the unconfirmed leader, if any. A second line has the command that confirms it.

    There is no note for a table without a confirm stage, as nothing can be run to confirm it.
    """
    config = ranking.unconfirmed_leader
    if config is None:
        return None
    row, objective = ranking.configs.loc[config], ranking.objective
    advice = folders.get(ranking.rows(config)["sweep"].iloc[0])
    if advice is None and not ranking.configs["confirmed"].any():
        return None
    is_best = config == ranking.ranked.index[0]
    text = one_line(lead_text(row["cell"], row["trial"], row["score"], objective, is_best))
    if advice is None:
        return f"{text} `best`, given the sweep's folder, prints the command that confirms it."
    return f"{text} {advice.how(config, objective)}"

"""The sweep file that trains the best configuration again."""

from tune_constraints._store import SweepFolder
from tune_constraints.analysis.output._reproduce import sweep_file_for
from tune_constraints.analysis.output.report._section import Evidence, Section


def section(task: Evidence) -> Section | None:
    if task.verdict.best is None:
        return None
    winner = task.ranking.rows(task.verdict.best.config).iloc[0]
    for source in task.sources:
        if source.manifest and (source.rows["sweep"] == winner["sweep"]).any():
            # From the ledger, because a table's column cannot keep 64 apart from 64.0.
            records = SweepFolder(source.path).trials()
            params = next(record.params for record in records if record.trial == winner["trial"])
            return Section(
                "_sweep_file.html", {"sweep_file": sweep_file_for(source.manifest, params)}
            )
    return None

"""The `status` command."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from tune_constraints.cli._terminal import printable

_UNFINISHED_SHOWN = 10
_FAILURES_SHOWN = 3


def status(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder.")],
) -> None:
    """Show how far a sweep has come, also while it runs."""
    from tune_constraints._records import is_ranked, rank
    from tune_constraints._store import SweepFolder

    sweep = SweepFolder(folder)
    manifest, records = sweep.manifest(), sweep.trials()
    searched = sum(record.finished for record in records if record.stage == "search")
    unfinished = [record for record in records if not record.finished]
    if sweep.is_running():
        state = "running"
    elif manifest.finished:
        state = "finished"
    else:
        state = "stopped; run the same command to continue"
    lines = [f"{manifest.name} ({manifest.task}): {state}"]
    planned = max(manifest.planned, sum(record.stage == "search" for record in records))
    lines.append(f"Search trials finished: {searched} of {planned}")
    for stage in ("search", "confirm"):
        if counts := Counter(record.status for record in records if record.stage == stage):
            lines.append(
                f"  {stage}: " + ", ".join(f"{n} {status}" for status, n in counts.items())
            )
    if collapsed := sum(r.status == "completed" and not is_ranked(r) for r in records):
        lines.append(f"  {collapsed} of the completed trials collapsed")
    epochs = manifest.spec["train"]["epochs"]
    lines += [
        f"  {r.trial} {r.cell}: {r.epochs} of {epochs} epochs"
        for r in unfinished[:_UNFINISHED_SHOWN]
    ]
    if ranking := rank(records, manifest.objective):
        entry = ranking[0]
        best = f"{entry.best.trial} {entry.best.cell}"
        lines.append(f"Best on validation: {best}, score {entry.score:.4f} ({manifest.objective})")
        if not entry.meets_limit:
            lines.append(f"  Its violation, {entry.violation:.4f}, does not meet the limit")
    lines += manifest.notes()
    failures = Counter(record.error for record in records if record.status == "failed")
    for error, count in failures.most_common(_FAILURES_SHOWN):
        first = next(record for record in records if record.error == error)
        lines += ["", f"{count} failed like {first.trial}: {error}", first.traceback or ""]
    typer.echo(printable("\n".join(lines)))
